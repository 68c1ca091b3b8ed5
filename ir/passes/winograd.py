"""Winograd's F(4, 3) along the first dimension of a convolution, which halves its multiplications.

Six rows of the image give four of the response, through six convolutions with a kernel of one row. Taken
along one dimension, at these points, it has about 1.5 times the rounding error of the plain sums.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.polynomial import polynomial

import braze.ir as ir
from braze.ir import Index, Value, Windows, dtypes
from braze.ir.primitives.convolution import mix, patches
from braze.ir.primitives.reductions import product_of
from braze.ir.symbolic import ceildiv, hint, same

TAPS, OUTPUTS, INPUTS = 3, 4, 6
POINTS = (0, 0.75, -0.75, 1.5, -1.5)  # And infinity.
# With fewer channels or rows, the transforms of the image or of the weight take what the products save.
FEWEST_CHANNELS = 32
FEWEST_ROWS = 48
LEAST_WORK = 1 << 24


def _others(point: float | None) -> list[float]:
    return [other for other in POINTS if other != point]


def _powers(count: int, scaled: bool) -> np.ndarray:
    rows = [
        [x**power / (math.prod(x - y for y in _others(x)) if scaled else 1) for power in range(count)]
        for x in POINTS
    ]
    return np.array([*rows, np.eye(count)[-1]])


OF_WEIGHT, OF_RESPONSE = _powers(TAPS, True), _powers(OUTPUTS, False)
OF_IMAGE = np.array([np.append(polynomial.polyfromroots(_others(x)), 0)[:INPUTS] for x in (*POINTS, None)])


def suits(image: Value, filters: Index, windows: Windows, groups: int) -> bool:
    plain = windows.rank >= 2 and groups == 1 and windows.stride[0] == windows.dilation[0] == 1
    if not plain or image.dtype is not dtypes.float32 or not same(windows.kernel[0], TAPS):
        return False
    # A row that lies mostly in the padding sums little or nothing, but would share its neighbours' error.
    if max(hint(windows.before[0]), hint(windows.after(0))) > 1:
        return False
    batch, channels, height = hint(image.shape[0]), hint(image.shape[1]), hint(windows.counts[0])
    rows = batch * -(-height // OUTPUTS) * hint(ir.product(windows.counts[1:]))
    large = rows * channels * hint(filters * ir.product(windows.kernel)) * OUTPUTS >= LEAST_WORK
    return (
        large and height >= INPUTS and rows >= FEWEST_ROWS and min(channels, hint(filters)) >= FEWEST_CHANNELS
    )


def _tiles(x: Value, count: Index, length: int) -> Value:
    """Turn [batch, channel, row, ...] into [row of the tile, batch, channel, tile, ...]."""
    at = ir.coordinates((length, *x.shape[:2], count, *x.shape[3:]))
    return ir.gather(x, [*at[1:3], at[3] * OUTPUTS + at[0], *at[4:]])


def _image_patches(image: Value, windows: Windows) -> Value:
    count = ceildiv(windows.counts[0], OUTPUTS)
    whole = replace(windows, counts=(count * OUTPUTS, *windows.counts[1:]))
    transformed = mix(OF_IMAGE, _tiles(whole.padded(image), count, INPUTS))
    flat = replace(windows, kernel=(1, *windows.kernel[1:]), counts=(count, *windows.counts[1:]))
    return patches(transformed, flat, INPUTS)


def response(image: Value, weight: Value, windows: Windows) -> Value:
    batch, filters, (height, *rest) = image.shape[0], weight.shape[0], windows.counts
    left, count = _image_patches(image, windows), ceildiv(height, OUTPUTS)
    matrices = mix(OF_WEIGHT, weight.movedim(2, 0)).reshape((INPUTS, filters, left.shape[-1]))
    products = product_of(left, matrices.mT).reshape((INPUTS, batch, count, *rest, filters))
    rows = mix(OF_RESPONSE.T, products, 2).reshape((batch, count * OUTPUTS, *rest, filters))
    return rows.narrow(1, 0, height).movedim(-1, 1)


def weight(image: Value, response: Value, windows: Windows) -> Value:
    filters, height = response.shape[1], windows.counts[0]
    right, count = _image_patches(image, windows), ceildiv(height, OUTPUTS)
    widths: list[tuple[Index, Index]] = [(0, 0)] * response.ndim
    widths[2] = (0, count * OUTPUTS - height)
    transformed = mix(OF_RESPONSE, _tiles(ir.pad(response, widths), count, OUTPUTS).movedim(2, -1))
    products = product_of(transformed.reshape((INPUTS, right.shape[1], filters)).mT, right)
    return mix(OF_WEIGHT.T, products.reshape((INPUTS, filters, image.shape[1], *windows.kernel[1:])), 2)
