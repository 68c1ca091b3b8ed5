"""Sorting and order statistics. A routine finds the order; kernels gather the values, so gradients follow."""

from __future__ import annotations

import math
from typing import Any

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.ir import Index, Operand, Value, dtypes
from braze.ops.reductions import first_extreme, require_elements
from braze.ops.values import at_least_1d, dropped, flat, is_nan


def _picked(input: Value, dim: int, index: Value, keepdim: bool = True) -> list[Value]:
    """Return the values at `index` and the index, for an input that may be 0-d."""
    pair = [ir.gather_along(at_least_1d(input), dim, index), index]
    return [dropped(x, dim, keepdim and input.ndim > 0) for x in pair]


@publish()
@composite(keeps_layout=True, saves=Saves.RESULTS)
def sort(
    input: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> return_types.sort:
    """Sort along a dimension, keeping ties in order, and give the indices too."""
    dim = ir.wrap_dim(dim, input.ndim)
    return return_types.sort(*_picked(input, dim, ir.order(at_least_1d(input), dim, descending)))


@publish()
@composite(keeps_layout=True)
def argsort(input: Value, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Value:
    """Find the indices that would sort along a dimension."""
    return ir.order(at_least_1d(input), ir.wrap_dim(dim, input.ndim), descending).reshape(input.shape)


@publish()
@composite
def msort(input: Value) -> Value:
    """Sort along the first dimension."""
    return sort(input, 0).values


@publish()
@composite(saves=Saves.RESULTS | Saves.COPIES)
def topk(
    input: Value, k: Index, dim: int = -1, largest: bool = True, sorted: bool = True
) -> return_types.topk:
    """Find the `k` largest or smallest elements along a dimension, and their indices."""
    x, dim = at_least_1d(input), ir.wrap_dim(dim, input.ndim)
    if not 0 <= k <= x.shape[dim]:
        raise RuntimeError(f"k = {k} is out of range for a dimension of size {x.shape[dim]}")
    if k == 1:
        index = first_extreme("max", x, dim)[1] if largest else _first_smallest(x, dim)
    else:
        index = ir.order(x, dim, largest, k)
    return return_types.topk(*_picked(input, dim, index))


def _first_smallest(x: Value, dim: int) -> Value:
    """Return the first position of the minimum. Unlike in `argmin`, NaN loses, even to infinity."""
    smallest = ir.where(is_nan(x), x.dtype.highest, x).amin(dim, True)
    position = ir.where(ir.eq(x, smallest), ir.iota(x.shape, dim), x.shape[dim]).amin(dim, True)
    return ir.where(position < x.shape[dim], position, 0)


@publish()
@composite
def kthvalue(input: Value, k: Index, dim: int = -1, keepdim: bool = False) -> return_types.kthvalue:
    """Find the k-th smallest element along a dimension, and its index."""
    x, dim = at_least_1d(input), ir.wrap_dim(dim, input.ndim)
    require_elements(x, dim)
    if not 1 <= k <= x.shape[dim]:
        raise RuntimeError(f"k = {k} is out of range for a dimension of size {x.shape[dim]}")
    ranks = ir.full(x.narrow(dim, 0, 1).shape, k - 1, dtypes.int64)
    return return_types.kthvalue(*_picked(input, dim, ir.ranked(x, dim, ranks), keepdim))


def _count_numbers(x: Value, dim: int) -> Value:
    return (~is_nan(x)).to(dtypes.int64).sum(dim, True)


def _middle(input: Value, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    if dim is None:
        if input.numel() == 0:
            return ir.full((), math.nan if input.dtype.is_floating_point else input.dtype.lowest, input.dtype)
        return ir.with_gradient(_middle(flat(input), 0, False, skips_nan)[0], [input], _shared_among_equals)
    x, dim = at_least_1d(input), ir.wrap_dim(dim, input.ndim)
    require_elements(x, dim)
    count = _count_numbers(x, dim)
    rank = ir.shift_right(ir.maximum(count - 1, 0), 1)
    rank = rank if skips_nan else ir.where(count < x.shape[dim], count, rank)
    pair = _picked(input, dim, ir.ranked(x, dim, rank), keepdim)
    return (return_types.nanmedian if skips_nan else return_types.median)(*pair)


def _shared_among_equals(grad: Value, out: Value, x: Value) -> list[Value]:
    chosen = (ir.eq(x, out) | (is_nan(x) & is_nan(out))).to(grad.dtype)
    return [grad / chosen.sum() * chosen]


@publish()
@composite
def median(input: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    """Find the lower median of all elements or, with its index, along a dimension."""
    return _middle(input, dim, keepdim, False)


@publish()
@composite
def nanmedian(input: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    """Like `median`, over the elements that are not NaN."""
    return _middle(input, dim, keepdim, True)


@publish()
@composite(saves=Saves.COPIES)
def mode(input: Value, dim: int = -1, keepdim: bool = False) -> return_types.mode:
    """Find the commonest element along a dimension, and its index."""
    x, dim = at_least_1d(input), ir.wrap_dim(dim, input.ndim)
    require_elements(x, dim)
    order, position = ir.order(x, dim), ir.iota(x.shape, dim)
    ordered = ir.gather_along(x, dim, order)
    begins = ir.ne(ordered, ir.gather_along(ordered, dim, ir.maximum(position - 1, 0)))
    run = position - ir.scan("max", ir.where(begins, position, 0), dim)
    index = ir.gather_along(order, dim, first_extreme("max", run, dim)[1])
    return return_types.mode(*_picked(input, dim, index, keepdim))


def _quantile(
    input: Value, q: Value, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Value:
    if input.dtype not in (dtypes.float32, dtypes.float64) or input.numel() == 0:
        raise RuntimeError(f"expected a non-empty float32 or float64 tensor, not {input}")
    if q.ndim > 1 or not (q.weak or q.dtype is input.dtype):
        raise RuntimeError(f"q must be a number, or a scalar or vector of dtype {input.dtype}")
    rounding = {"lower": ir.floor, "higher": ir.ceil, "nearest": ir.round}.get(interpolation)
    if rounding is None and interpolation not in ("linear", "midpoint"):
        raise RuntimeError(f"unknown interpolation {interpolation!r}")
    shape = (*q.shape, *input.sum(dim, keepdim).shape)
    x = flat(input) if dim is None else at_least_1d(input).movedim(ir.wrap_dim(dim, input.ndim), -1)
    ordered, last = sort(x).values, x.shape[-1] - 1
    share = flat(q.to(x.dtype))
    valid = (share >= 0) & (share <= 1)
    share = ir.check(ir.where(valid, share, 0), ~valid, ir.Complaint(RuntimeError, "q must be in [0, 1]"))
    count = _count_numbers(x, -1)
    rank = share * ir.maximum(count - 1, 0)
    rank = rank if skips_nan else ir.where(count <= last, last, rank)

    def at(position: Value) -> Value:
        return ir.gather_along(ordered, -1, ir.minimum(position.to(dtypes.int64), last))

    result = at((rounding or ir.floor)(rank))
    if rounding is None:
        weight = 0.5 if interpolation == "midpoint" else rank - ir.floor(rank)
        result = result + weight * (at(ir.ceil(rank)) - result)
    return result.movedim(-1, 0).reshape(shape)


@publish()
@composite(autocast="float32 on cpu", saves=Saves.COPIES)
def quantile(
    input: Value, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Value:
    """Find the values below which the shares `q` of the elements lie."""
    return _quantile(input, ir.as_value(q), dim, keepdim, interpolation, False)


@publish()
@composite(autocast="float32 on cpu", saves=Saves.COPIES)
def nanquantile(
    input: Value, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Value:
    """Like `quantile`, over the elements that are not NaN."""
    return _quantile(input, ir.as_value(q), dim, keepdim, interpolation, True)
