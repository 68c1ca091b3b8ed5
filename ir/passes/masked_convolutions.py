"""Convolutions as products that read an image where it lies, with its channels last and its edges masked.

The channels of a pixel then fill whole vectors. Too few or odd ones are padded with zeros on both sides.
"""

from __future__ import annotations

import braze.ir as ir
from braze.ir import Value, Windows
from braze.ir.hardware import Hardware
from braze.ir.primitives.convolution import pixel_rows
from braze.ir.primitives.markers import store
from braze.ir.primitives.reductions import product_of


def _channels_last(x: Value, groups: int, hardware: Hardware) -> Value:
    assert hardware.aligned_elements is not None
    x, vector = x.movedim(1, -1), hardware.aligned_elements
    if groups == 1 and x.shape[-1] % vector != 0:
        x = ir.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, -x.shape[-1] % vector)])
    return store(x, row_major=True)


def response(image: Value, weight: Value, windows: Windows, groups: int, hardware: Hardware) -> Value:
    rows = pixel_rows(_channels_last(image, groups, hardware), windows, groups, hardware.tf32_convolutions)
    batch, filters = image.shape[0], weight.shape[0]
    matrices = _channels_last(weight, groups, hardware).reshape((groups, filters // groups, rows.shape[2]))
    result = product_of(rows, matrices.mT).reshape((groups, batch, *windows.counts, filters // groups))
    return result.movedim(0, -2).reshape((batch, *windows.counts, filters)).movedim(-1, 1)


def weight(image: Value, response: Value, windows: Windows, groups: int, hardware: Hardware) -> Value:
    pixels, filters = _channels_last(image, groups, hardware), response.shape[1]
    rows = pixel_rows(pixels, windows, groups, hardware.tf32_convolutions)
    given = _channels_last(response, groups, hardware)
    matrices = given.reshape((rows.shape[1], groups, given.shape[-1] // groups)).narrow(
        2, 0, filters // groups
    )
    result = product_of(matrices.permute((1, 2, 0)), rows)
    result = result.reshape((filters, *windows.kernel, pixels.shape[-1] // groups))
    return result.narrow(result.ndim - 1, 0, image.shape[1] // groups).movedim(-1, 1)
