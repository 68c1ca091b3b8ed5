"""Searching, counting and finding distinct values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish, takes_axis, takes_out
from braze.core.tensor.levels import sample_by_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Operand, Value, dtypes
from braze.ops.indexing import true_positions
from braze.ops.scatter import gather, index_select
from braze.ops.sorting import sort
from braze.ops.values import flat, is_nan, reject_complex, require_floating


def insertion_points(ordered: Value, values: Value, right: bool) -> Value:
    """Bisect the rows of `ordered` for the rows of `values`, or its one row for all of them."""
    length = ordered.shape[-1]
    rows = ir.coordinates(values.shape)[: ordered.ndim - 1]
    found, step = ir.full(values.shape, 0, dtypes.int64), 1
    while 2 * step <= length:
        step *= 2
    while step and length != 0:
        trial = ir.minimum(found + step, length)
        entry = ir.gather(ordered, [*rows, trial - 1])
        found, step = ir.where(entry > values if right else entry >= values, found, trial), step // 2
    return found


@publish(method=False)
@composite
def searchsorted(
    sorted_sequence: Value,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """Find where each value would go in a sorted sequence."""
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"side must be 'left' or 'right' and agree with right={right}, but is {side!r}")
    ordered, values = sorted_sequence, ir.as_value(input)
    if not ordered.ndim or (ordered.ndim > 1 and ordered.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"cannot search a sequence of shape {ordered.shape} for values of shape {values.shape}"
        )
    if sorter is not None:
        if sorter.shape != ordered.shape:
            raise RuntimeError(f"the sorter has shape {sorter.shape} and the sequence {ordered.shape}")
        ordered = gather(ordered, -1, sorter)
    dtype = ir.result_type(ordered, values)
    found = insertion_points(ordered.to(dtype), values.to(dtype), right or side == "right")
    return found.to(dtypes.int32 if out_int32 else None)


@publish(method=False)
@composite
def bucketize(input: Operand, boundaries: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """Find which of the intervals between sorted boundaries holds each element."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"the boundaries must be a vector, not of shape {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@publish(method=False)
@composite
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Value:
    """Test which elements are among `test_elements`."""
    dtype = ir.result_type(elements, test_elements)
    values, known = ir.as_value(elements).to(dtype), flat(ir.as_value(test_elements).to(dtype))
    reject_complex(values)
    if known.shape[0] <= 64:
        found = ir.eq(values.unsqueeze(-1), known).amax(-1)
    else:
        known = sort(known).values
        position = insertion_points(ir.where(is_nan(known), dtype.highest, known), values, False)
        found = ir.eq(ir.gather(known, [ir.minimum(position, known.shape[0] - 1)]), values)
    return ~found if invert else found


@composite(name="unique")
def _runs(rows: Value, sorts: bool, groups: bool) -> list[Value | None]:
    """Order a matrix's rows. Return the order, where a new row begins in it, and each row's group."""
    order = position = ir.iota(rows.shape[:1])
    for column in reversed(range(rows.shape[1] if sorts else 0)):
        order = ir.gather(order, [ir.order(ir.gather(rows.select(1, column), [order]), 0)])
    ordered, earlier = (
        ir.gather_along(rows, 0, ir.gather(order, [at]).unsqueeze(1).expand(rows.shape))
        for at in (position, ir.maximum(position - 1, 0))
    )
    begins = ir.ne(ordered, earlier).amax(1) | ir.eq(position, 0)
    group = ir.scan("sum", begins.to(dtypes.int64), 0) - 1
    return [order, begins, ir.scatter(position, group, [order]) if groups else None]


@composite(name="bincount")
def _tally(bins: Value, weights: Value | None, length: Index) -> Value:
    """Count, or weigh, positions that are known to be below `length`."""
    weights = ir.full((), 1, dtypes.int64) if weights is None else weights
    return ir.scatter(ir.full([length], 0, weights.dtype), weights, [bins], "sum")


def _distinct(input: Tensor, sorts: bool, with_inverse: bool, with_counts: bool, dim: int | None) -> Any:
    x, axis = (input.detach().reshape(-1), 0) if dim is None else (input.detach(), dim)
    rows = x.movedim(axis, 0)
    order, begins, group = _runs(
        rows.reshape(len(rows), math.prod(rows.shape[1:])), sorts, bool(with_inverse or with_counts)
    )
    (first,) = true_positions(begins)
    results = [index_select(x, axis, index_select(order, 0, first))]
    results += [group.reshape(input.shape) if dim is None else group] if with_inverse else []
    results += [_tally(group, None, len(first))] if with_counts else []
    return tuple(results) if len(results) > 1 else results[0]


@publish()
@takes_axis
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct values, sorted, and perhaps where each came from and how often."""
    return _distinct(input, True, return_inverse, return_counts, dim)


@publish()
@takes_axis
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Collapse each run of equal values, and perhaps say where it came from and its length."""
    reject_complex(input)
    return _distinct(input, False, return_inverse, return_counts, dim)


@publish()
@sample_by_sample
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count, or add up the weights of, each value from 0 to the largest."""
    low, high = (x.item() for x in input.aminmax()) if input.numel() else (0, -1)
    if input.ndim != 1 or input.dtype.category != dtypes.INTEGER or low < 0 or minlength < 0:
        raise RuntimeError(
            "bincount: expected a vector of non-negative integers and a non-negative minlength"
        )
    if weights is not None:
        if weights.shape != input.shape:
            raise RuntimeError(
                f"bincount: got weights of shape {list(weights.shape)} for {len(input)} values"
            )
        weights = weights if weights.dtype is dtypes.float32 else weights.to(dtypes.float64)
    return _tally(input, weights if input.numel() else None, max(high + 1, minlength))


@composite(name="repeat_interleave")
def _repeated(input: Value, repeats: Index, dim: int) -> Value:
    dim = ir.wrap_dim(dim, input.ndim)
    before, after = input.shape[:dim], input.shape[dim + 1 :]
    copies = input.unsqueeze(dim + 1).expand((*before, input.shape[dim], repeats, *after))
    return copies.reshape((*before, input.shape[dim] * repeats, *after))


@composite(name="repeat_interleave")
def _owners(repeats: Value, total: Index) -> Value:
    ends = ir.scan("sum", repeats.to(dtypes.int64), 0)
    return insertion_points(ends, ir.iota([total]), True).to(repeats.dtype)


@publish()
@takes_axis
@sample_by_sample
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each element in place, some number of times."""
    if repeats is None:
        if input.ndim != 1 or input.dtype not in (dtypes.int32, dtypes.int64) or (input < 0).any():
            raise RuntimeError("repeat_interleave: repeats must be a vector of non-negative int32 or int64")
        result, dim = _owners(input, input.sum().item()), 0
    else:
        input, dim = (input.reshape(-1), 0) if dim is None else (input, dim)
        if isinstance(repeats, Tensor) and repeats.numel() != 1:
            if repeats.numel() != input.size(dim):
                raise RuntimeError(
                    f"repeat_interleave: got {repeats.numel()} repeats for {input.size(dim)} elements"
                )
            result = index_select(input, dim, repeat_interleave(repeats))
        elif repeats < 0:
            raise RuntimeError(f"repeat_interleave: repeats must not be negative, but is {int(repeats)}")
        else:
            result = _repeated(input, repeats, dim)
    if output_size not in (None, result.size(dim)):
        raise RuntimeError(
            f"repeat_interleave: output_size is {output_size}, but {result.size(dim)} elements result"
        )
    return result


@composite(name="histogram")
def _even_edges(like: Value, low: Operand, high: Operand, bins: Index) -> Value:
    share = ir.iota([bins + 1]).to(dtypes.float64) / bins
    return (low * (1 - share) + high * share).to(like.dtype)


def _span(x: Tensor, limits: Sequence[float] | None, bins: int, widening: float) -> tuple[float, float]:
    """Return the range to divide: the data's if none is given, widened if it is one point."""
    low, high = limits or ([end.item() for end in x.aminmax()] if x.numel() else (0, 2 - 2 * widening))
    if bins <= 0 or not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"histogram: cannot divide the range [{low}, {high}] into {bins} bins")
    return (low - widening, high + widening) if low == high else (low, high)


@composite(name="histc")
def _count_evenly(input: Value, low: Operand, high: Operand, bins: Index) -> Value:
    x = flat(input).widened()
    inside = (x >= low) & (x <= high)
    position = ir.where(inside, (x - low) * bins / ir.sub(high, low), 0).to(dtypes.int64)
    counts: Value = _tally(ir.minimum(position, bins - 1), inside.to(dtypes.int64), bins)
    return ir.detach(counts.to(input.dtype))


@publish()
@takes_out
@sample_by_sample
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in equal bins."""
    require_floating(input, NotImplementedError)
    return _count_evenly(input, *_span(input, None if min == max else (min, max), bins, 1), bins)


@composite(name="histogram")
def _count_cells(points: Value, edges: list[Value], weight: Value | None, density: bool) -> Value:
    shape = [line.shape[0] - 1 for line in edges]
    weights = (
        ir.full(points.shape[:1], 1, points.dtype) if weight is None else weight.reshape(points.shape[:1])
    )
    cells = []
    for dim, line in enumerate(edges):
        x = points.select(1, dim)
        weights = ir.where((x >= line.select(0, 0)) & (x <= line.select(0, shape[dim])), weights, 0)
        cells.append(ir.minimum(ir.maximum(insertion_points(line, x, True), 1), shape[dim]) - 1)
    counts = ir.scatter(ir.full(shape, 0, points.dtype), weights, cells, "sum")
    if density:
        counts = counts / counts.sum()
        for dim, line in enumerate(edges):
            widths = line.narrow(0, 1, shape[dim]) - line.narrow(0, 0, shape[dim])
            counts = counts / widths.reshape([shape[dim]] + [1] * (len(edges) - dim - 1))
    return ir.detach(counts)


@publish(method=False)
@sample_by_sample
def histogramdd(
    input: Tensor,
    bins: Any,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogramdd:
    """Count points in a grid of bins, and return its edges too."""
    require_floating(input, NotImplementedError)
    count = input.size(-1)
    bins = [bins] * count if isinstance(bins, int) else bins
    if input.ndim < 2 or len(bins) != count or (range is not None and len(range) != 2 * count):
        raise RuntimeError(f"histogramdd: the bins or range do not suit points of shape {list(input.shape)}")
    points = input.reshape(math.prod(input.shape[:-1]), count)
    edges = []
    for dim, line in enumerate(bins):
        if not isinstance(line, Tensor):
            line = _even_edges(
                input, *_span(points[:, dim], range and range[2 * dim : 2 * dim + 2], line, 0.5), line
            )
        elif range is not None:
            raise TypeError("histogram: give either the edges of the bins or a range, not both")
        elif line.ndim != 1 or len(line) < 2 or line.dtype is not input.dtype:
            raise RuntimeError(f"histogram: edges must be a vector of two or more {input.dtype} values")
        edges.append(line.detach().clone())
    return return_types.histogramdd(_count_cells(points, edges, weight, density), tuple(edges))


@publish()
@takes_out
@sample_by_sample
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogram:
    """Count the elements in bins, and return the bins' edges too."""
    counts, (edges,) = histogramdd(input.reshape(input.numel(), 1), [bins], range, weight, density)
    return return_types.histogram(counts, edges)
