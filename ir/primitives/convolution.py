"""Three bilinear maps relate an image, a weight and a response. Each one's gradients are the other two.

An image is [batch, channel, *sizes], a response [batch, filter, *counts], and a weight
[filter, channel of its group, *kernel]. Half types give the unrounded float32.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from braze.ir import dtypes
from braze.ir.primitives.windows import Windows
from braze.ir.symbolic import Index, product, unravel
from braze.ir.value import Kind, Primitive, Value


def _reference(node: Value, image: Any, weight: Any, response: Any) -> Any:
    """Compute whichever of the three is None, one position of the kernel at a time."""
    windows, groups = node.attributes["windows"], node.attributes["groups"]
    given = (image, weight, response)
    image, weight, response = (np.zeros(node.shape) if x is None else x for x in given)
    exact = np.float64 if node.dtype.is_floating_point else np.int64
    image, weight, response = image.astype(exact), weight.astype(exact), response.astype(exact)
    widths = [(before, max(windows.after(dim), 0)) for dim, before in enumerate(windows.before)]
    padded = np.pad(image, [(0, 0), (0, 0), *widths])

    def grouped(x: Any, dim: int) -> Any:
        return x.reshape(*x.shape[:dim], groups, x.shape[dim] // groups, *x.shape[dim + 1 :])

    places, y = "xyz"[: windows.rank], grouped(response, 1)
    for tap, region in _taps(windows):
        x, w = grouped(padded, 1)[..., *region], grouped(weight, 0)[..., *tap]
        if given[0] is None:
            x += np.einsum(f"ngk{places},gkc->ngc{places}", y, w)
        elif given[1] is None:
            w += np.einsum(f"ngk{places},ngc{places}->gkc", y, x)
        else:
            y += np.einsum(f"ngc{places},gkc->ngk{places}", x, w)
    inside: Any = [slice(before, before + size) for before, size in zip(windows.before, windows.sizes)]
    return padded[..., *inside] if given[0] is None else weight if given[1] is None else response


def _taps(windows: Any) -> Iterator[tuple[tuple[int, ...], list[slice]]]:
    for tap in np.ndindex(*windows.kernel):
        settings = zip(tap, windows.dilation, windows.stride, windows.counts)
        yield tap, [slice(t * gap, t * gap + count * step, step) for t, gap, step, count in settings]


CONVOLVE = Primitive("convolve", Kind.CONVOLUTION, lambda node, x, w: _reference(node, x, w, None))
CONVOLVE_TRANSPOSED = Primitive(
    "convolve_transposed", Kind.CONVOLUTION, lambda node, y, w: _reference(node, None, w, y)
)
CORRELATE = Primitive("correlate", Kind.CONVOLUTION, lambda node, x, y: _reference(node, x, None, y))


def _apply(
    primitive: Primitive, first: Value, second: Value, shape: Sequence[Index], windows: Windows, groups: int
) -> Value:
    dtype = dtypes.computed_in(first.dtype)
    return Value(primitive, (first, second), shape, dtype, windows=windows, groups=groups)


def convolve(image: Value, weight: Value, windows: Windows, groups: int) -> Value:
    shape = (image.shape[0], weight.shape[0], *windows.counts)
    return _apply(CONVOLVE, image, weight, shape, windows, groups)


def convolve_transposed(response: Value, weight: Value, windows: Windows, groups: int) -> Value:
    shape = (response.shape[0], weight.shape[1] * groups, *windows.sizes)
    return _apply(CONVOLVE_TRANSPOSED, response, weight, shape, windows, groups)


def correlate(image: Value, response: Value, windows: Windows, groups: int) -> Value:
    shape = (response.shape[1], image.shape[1] // groups, *windows.kernel)
    return _apply(CORRELATE, image, response, shape, windows, groups)


@CONVOLVE.gradient
def _convolve_gradient(grad: Value, out: Value, image: Value, weight: Value) -> list[Value]:
    grad = grad.to(image.dtype)
    return [convolve_transposed(grad, weight, **out.attributes), correlate(image, grad, **out.attributes)]


@CONVOLVE_TRANSPOSED.gradient
def _transposed_gradient(grad: Value, out: Value, response: Value, weight: Value) -> list[Value]:
    grad = grad.to(response.dtype)
    return [convolve(grad, weight, **out.attributes), correlate(grad, response, **out.attributes)]


@CORRELATE.gradient
def _correlate_gradient(grad: Value, out: Value, image: Value, response: Value) -> list[Value]:
    grad = grad.to(image.dtype)
    return [convolve_transposed(response, grad, **out.attributes), convolve(image, grad, **out.attributes)]


def _patches_reference(node: Value, x: Any) -> Any:
    windows, rank = node.attributes["windows"], node.attributes["windows"].rank
    if x.ndim == rank + 2:
        x = x.reshape(len(x), node.attributes["groups"], -1, *x.shape[2:]).swapaxes(0, 1)
    grid = np.indices((*windows.counts, *windows.kernel), sparse=True)
    places = [
        grid[dim] * windows.stride[dim] + grid[rank + dim] * windows.dilation[dim] for dim in range(rank)
    ]
    return np.moveaxis(x[..., *places], 2, 2 + rank)


# The windows of a padded image as matrices. A matmul reads this view in place, so it is never stored.
PATCHES = Primitive("patches", Kind.VIEW, _patches_reference)


def patches(padded: Value, windows: Windows, groups: Index) -> Value:
    """Return [group, image and window, channel of the group and position in the kernel].

    The groups share out the channels, unless `padded` has a further, first dimension for them.
    """
    *stacked, batch, channels = padded.shape[: -windows.rank]
    depth = (channels if stacked else channels // groups) * product(windows.kernel)
    shape = (groups, batch * product(windows.counts), depth)
    return Value(PATCHES, (padded,), shape, padded.dtype, windows=windows, groups=groups)


def is_patches(matrix: Value) -> bool:
    """Whether an operand of a product is windows, as they are or transposed."""
    return any(x.primitive in (PATCHES, PIXEL_ROWS) for x in (matrix, *matrix.operands[:1]))


def _locate_patches(node: Value, at: Sequence[Index]) -> Sequence[Index]:
    windows = node.attributes["windows"]
    *stacked, batch, channels = node.operands[0].shape[: -windows.rank]
    per_group = channels if stacked else channels // node.attributes["groups"]
    image, *window = unravel(at[1], (batch, *windows.counts))
    channel, *tap = unravel(at[2], (per_group, *windows.kernel))
    places = [w * step + t * gap for w, step, t, gap in zip(window, windows.stride, tap, windows.dilation)]
    return [at[0], image, channel, *places] if stacked else [image, at[0] * per_group + channel, *places]


PATCHES.locate = _locate_patches


def _locate_pixel_rows(node: Value, at: Sequence[Index]) -> Sequence[Any]:
    windows, (batch, *_, channels) = node.attributes["windows"], node.operands[0].shape
    per_group = channels // node.shape[0]
    image, *window = unravel(at[1], (batch, *windows.counts))
    *tap, channel = unravel(at[2], (*windows.kernel, per_group))
    settings = zip(window, windows.stride, tap, windows.dilation, windows.before)
    return [
        image,
        *(w * step + t * gap - before for w, step, t, gap, before in settings),
        at[0] * per_group + channel,
    ]


def _pixel_rows_reference(node: Value, x: Any) -> Any:
    grid: Any = np.indices([*map(int, node.shape)], sparse=True)
    at = np.broadcast_arrays(*_locate_pixel_rows(node, grid))
    inside = np.all([(index >= 0) & (index < extent) for index, extent in zip(at, x.shape)], 0)
    return np.where(inside, x[(*(index * inside for index in at),)], np.zeros((), x.dtype))


# The windows of an image with its channels last. It is zero where it locates a point outside the image.
PIXEL_ROWS = Primitive("pixel_rows", Kind.VIEW, _pixel_rows_reference)
PIXEL_ROWS.locate = _locate_pixel_rows


def pixel_rows(image: Value, windows: Windows, groups: int, tf32: bool) -> Value:
    """Return [group, image and window, position in the kernel and channel of the group] of a stored image."""
    depth = product(windows.kernel) * (image.shape[-1] // groups)
    shape = (groups, image.shape[0] * product(windows.counts), depth)
    return Value(PIXEL_ROWS, (image,), shape, image.dtype, windows=windows, tf32=tf32)


def _mix_reference(node: Value, x: Any) -> Any:
    rows = [sum(factor * part for factor, part in zip(row, x) if factor) for row in node.attributes["matrix"]]
    return np.stack(rows, node.attributes["dim"])


MIX = Primitive("mix", Kind.MIX, _mix_reference)


def mix(matrix: Any, x: Value, dim: int = 0) -> Value:
    """Multiply the first dimension of `x` by a small constant matrix, and put the result's at `dim`."""
    shape = (*x.shape[1 : dim + 1], len(matrix), *x.shape[dim + 1 :])
    return Value(MIX, (x,), shape, x.dtype, matrix=tuple(map(tuple, matrix.tolist())), dim=dim)
