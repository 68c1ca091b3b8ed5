"""Resizing images and sampling them at given points."""

from __future__ import annotations

import itertools
import math
from typing import Any

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Shape, Value, dtypes
from braze.ir.primitives.markers import store
from braze.nn.functional.common import along, check_rank, clamped, floating, same_dtype, take
from braze.nn.functional.pooling import adaptive_mean

_RANKS = {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}
_UNWEIGHTED = ("nearest", "nearest-exact", "area")


def _cubic(distance: Value, a: float = -0.75) -> Value:
    """Keys' cubic convolution kernel at a non-negative distance."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return ir.where(distance < 1, near, ir.where(distance < 2, far, 0))


def _nearest(x: Value, dim: int, count: Index, scale: Value, factor: float | None, exact: bool) -> Value:
    size = x.shape[dim]
    if count % size == 0 and (factor is None or factor == count // size):
        shape = (*x.shape[: dim + 1], count // size, *x.shape[dim + 1 :])
        return x.unsqueeze(dim + 1).expand(shape).reshape((*x.shape[:dim], count, *x.shape[dim + 1 :]))
    source = (ir.iota((count,)).to(dtypes.float32) + (0.5 if exact else 0)) * scale.to(dtypes.float32)
    return take(x, dim, ir.minimum(source.to(dtypes.int64), size - 1))


def _blended(x: Value, dim: int, positions: Value, weights: Value) -> Value:
    """Sum along `dim` over taps, whose positions and weights are given as [tap, output]."""
    taps = take(x, dim, store(clamped(positions.to(dtypes.int32), 0, x.shape[dim] - 1), True))
    return (taps * store(weights, True).reshape((*weights.shape, *[1] * (x.ndim - dim - 1)))).sum(dim)


def _weighted_taps(count: Index, scale: Value, cubic: bool, corners: bool) -> tuple[Value, Value]:
    tap, output = (at.to(scale.dtype) for at in ir.coordinates((4 if cubic else 2, count)))
    source = scale * output if corners else scale * (output + 0.5) - 0.5
    source = source if cubic else ir.maximum(source, 0)
    positions = ir.floor(source) + tap - (1 if cubic else 0)
    distance = ir.abs(source - positions)
    return positions, _cubic(distance) if cubic else 1 - distance


def _antialiased_taps(
    size: Index, count: Index, scale: Value, cubic: bool, factor: float | None
) -> tuple[Value, Value]:
    """The filter widens in proportion when shrinking."""
    radius = 2 if cubic else 1
    widest = max(size // max(count - 1, 1), math.floor(1 / factor) if factor else 0) + 1
    tap, output = (at.to(scale.dtype) for at in ir.coordinates((2 * radius * widest + 1, count)))
    width, center = ir.maximum(scale, 1), scale * (output + 0.5)
    positions = ir.maximum(ir.floor(center - radius * width + 0.5), 0) + tap
    distance = ir.abs((positions - center + 0.5) / width)
    weights = ir.where(positions < size, _cubic(distance, -0.5) if cubic else ir.maximum(1 - distance, 0), 0)
    return positions, weights / weights.sum(0, True)


def _merged_at_edges(positions: Value, weights: Value, size: Index) -> Value:
    """Give the weights of taps beyond an edge to the one on it, so that they are rounded as one."""
    inside = clamped(positions, 0, size - 1)
    together = ir.where(ir.eq(inside.unsqueeze(0), inside.unsqueeze(1)), weights.unsqueeze(0), 0).sum(1)
    return ir.where(ir.eq(positions, inside), together, 0)


def _blended_bytes(x: Value, dim: int, positions: Value, weights: Value) -> Value:
    """As image libraries do it: weights in the finest fixed point that fits 16 bits, and a rounded result."""
    one = ir.constant(1, dtypes.int32)
    choices = ir.shift_left(one, ir.iota((22,)).to(dtypes.int32) + 1).to(weights.dtype)
    bits = (weights.amax((0, 1)) * choices + 0.5 < 1 << 15).to(dtypes.int32).sum(0).to(dtypes.int32)
    scaled = weights * ir.shift_left(one, bits).to(weights.dtype)
    fixed = (scaled + ir.where(scaled < 0, -0.5, 0.5)).to(dtypes.int32)
    # Turned, each tap is a row to load and not bytes to gather.
    turned = dim == x.ndim - 1
    total = _blended((store(x.mT, True) if turned else x).to(dtypes.int32), dim - turned, positions, fixed)
    rounded = ir.shift_right(total.to(dtypes.int32) + ir.shift_left(one, bits - 1), bits)
    result = clamped(rounded, 0, 255).to(dtypes.uint8)
    return store(result.mT if turned else result, True)


@composite(keeps_layout=result_strides.channels_last)
def _interpolate(
    input: Value, sizes: Shape, factors: tuple[float | None, ...], mode: str, corners: bool, antialias: bool
) -> Value:
    if any(size <= 0 for size in (*sizes, *input.shape[2:])):
        raise RuntimeError(
            f"sizes must be positive, but the input has {input.shape[2:]} and the output {sizes}"
        )
    in_bytes = input.dtype is dtypes.uint8 and mode in ("bilinear", "bicubic")
    x = input if in_bytes or (input.dtype is dtypes.uint8 and mode.startswith("nearest")) else floating(input)
    if mode == "area":
        return adaptive_mean(x, sizes).to(input.dtype)
    real = x.dtype if x.dtype.is_floating_point else dtypes.float64 if in_bytes else dtypes.float32
    for dim in reversed(range(2, x.ndim)):
        size, count, factor = x.shape[dim], sizes[dim - 2], factors[dim - 2]
        if corners:
            scale = ir.as_value(size - 1 if count > 1 else 0).to(real) / max(count - 1, 1)
        else:
            scale = ir.as_value(size).to(real) / count if factor is None else ir.constant(1 / factor, real)
        if count == size and (
            factor is None or antialias or in_bytes or mode not in ("bicubic", "nearest-exact")
        ):
            continue
        if mode in _UNWEIGHTED:
            x = _nearest(x, dim, count, scale, factor, mode == "nearest-exact")
            continue
        if antialias:
            positions, weights = _antialiased_taps(size, count, scale, mode == "bicubic", factor)
        else:
            positions, weights = _weighted_taps(count, scale, mode == "bicubic", corners)
            weights = _merged_at_edges(positions, weights, size) if in_bytes else weights
        x = (_blended_bytes if in_bytes else _blended)(x, dim, positions, weights)
    return x.to(input.dtype)


def interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> Tensor:  # fmt: skip
    """Resize the dimensions after the batch and the channels."""
    rank = input.ndim - 2
    if rank not in ((1, 2, 3) if mode in _UNWEIGHTED else _RANKS.get(mode, ())):
        raise NotImplementedError(f"interpolate: mode {mode!r} is not supported for a {input.ndim}D input")
    if mode in _UNWEIGHTED and align_corners is not None:
        raise ValueError(f"interpolate: align_corners cannot be set with mode {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias needs mode 'bilinear' or 'bicubic', not {mode!r}")
    if (size is None) == (scale_factor is None) or (recompute_scale_factor and size is not None):
        raise ValueError(
            "interpolate: give either size, or scale_factor and optionally recompute_scale_factor"
        )
    given = scale_factor if size is None else size
    given = tuple(given) if isinstance(given, (tuple, list)) else (given,) * rank
    if len(given) != rank:
        raise ValueError(
            f"interpolate: {given} does not match the {rank} spatial dimensions of {list(input.shape)}"
        )
    sizes = given if size is not None else tuple(math.floor(n * f) for n, f in zip(input.shape[2:], given))
    factors = (None,) * rank if size is not None or recompute_scale_factor else given
    return _interpolate(input, sizes, factors, mode, bool(align_corners), antialias)


def upsample(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """Resize by taking the nearest element."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """Resize images bilinearly, with their corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)


def _brought_inside(position: Value, size: Index, padding_mode: str, corners: bool) -> Value:
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        low, span = (0.0, max(size - 1, 1)) if corners else (-0.5, size)
        position = span - ir.abs(ir.fmod(ir.abs(position - low), 2 * span) - span) + low
    return ir.where(position <= 0, 0, ir.where(position >= size - 1, size - 1, position))


def _taps(grid: Value, size: Index, mode: str, padding_mode: str, corners: bool) -> list[tuple[Value, Any]]:
    """Return the positions along one dimension that each sample reads, with their weights."""
    source = (grid + 1) / 2 * (size - 1) if corners else ((grid + 1) * size - 1) / 2
    if mode == "bicubic":
        positions = [ir.floor(source) + offset for offset in (-1, 0, 1, 2)]
        return [
            (_brought_inside(at, size, padding_mode, corners), _cubic(ir.abs(source - at)))
            for at in positions
        ]
    source = _brought_inside(source, size, padding_mode, corners)
    if mode == "nearest":
        return [(ir.round(source), 1)]
    low = ir.floor(source)
    return [(low, low + 1 - source), (low + 1, source - low)]


@composite(autocast="float32")
def grid_sample(
    input: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Value:
    """Interpolate images or volumes at points between -1 and 1."""
    if mode not in ("bilinear", "nearest", "bicubic") or padding_mode not in (
        "zeros",
        "border",
        "reflection",
    ):
        raise ValueError(f"unknown mode {mode!r} or padding_mode {padding_mode!r}")
    check_rank(input, (4,) if mode == "bicubic" else (4, 5))
    same_dtype(input, grid)
    x, sizes = floating(input), input.shape[2:]
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != len(sizes) or 0 in sizes:
        raise RuntimeError(
            f"a grid of shape {list(grid.shape)} does not fit an input of shape {list(x.shape)}"
        )
    points = grid.widened().unsqueeze(1)
    per_dim = [
        _taps(points.select(-1, len(sizes) - 1 - dim), size, mode, padding_mode, bool(align_corners))
        for dim, size in enumerate(sizes)
    ]
    result = ir.full((*x.shape[:2], *grid.shape[1:-1]), 0, x.dtype)
    for corner in itertools.product(*per_dim):
        at, inside, weight = ir.coordinates(result.shape)[:2], ir.as_value(True), ir.as_value(1)
        for (position, share), size in zip(corner, sizes):
            valid = (position >= 0) & (position <= size - 1)
            at.append(ir.where(valid, position, 0).to(dtypes.int64))
            inside, weight = inside & valid, weight * share
        result = result + ir.where(inside, ir.gather(x, at), 0) * weight
    return result.to(input.dtype)


@composite
def affine_grid(theta: Value, size: Shape, align_corners: bool | None = None) -> Value:
    """Make the points at which `grid_sample` applies an affine map."""
    rank, matrix = len(size) - 2, floating(theta)
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ValueError(f"theta of shape {list(theta.shape)} does not fit the size {size}")
    matrix = matrix.reshape((size[0], *[1] * rank, rank, rank + 1))
    result = matrix.select(-1, rank)
    for dim, count in enumerate(size[2:]):
        steps = 2 * ir.iota((count,)).to(matrix.dtype) - (count - 1)
        line = along(steps / (max(count - 1, 1) if align_corners else count), dim, rank + 1)
        result = result + line * matrix.select(-1, rank - 1 - dim)
    return result.to(theta.dtype)
