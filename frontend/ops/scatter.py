"""Reading and writing at positions that an index, a mask or a view gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish, takes_out
from braze.core.recording.saving import Saves
from braze.core.tensor.levels import sample_by_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Operand, Value, dtypes
from braze.ops.arithmetic import div
from braze.ops.indexing import true_positions
from braze.ops.values import at_least_1d, converted, flat, reject_complex
from braze.ops.views import as_strided, diagonal, select

COMBINERS = {"sum": "sum", "mean": "sum", "prod": "prod", "amax": "max", "amin": "min"}


def _checked(index: Value, size: Index, error: type[Exception], negative: bool = False) -> Value:
    if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel() != 0:
        raise RuntimeError(f"expected an index of dtype int32 or int64, not {index.dtype}")
    return ir.checked_index(index, size, error, negative=negative)


def _same_dtype(x: Value, source: Value) -> None:
    if x.dtype is not source.dtype:
        raise RuntimeError(f"the source must have the tensor's dtype {x.dtype}, not {source.dtype}")


def _check_fits(index: Value, x: Value, free_dim: int | None) -> None:
    if index.ndim != x.ndim:
        raise RuntimeError(f"the index must have {x.ndim} dimensions as the tensor does, not {index.ndim}")
    if any(dim != free_dim and index.shape[dim] > x.shape[dim] for dim in range(x.ndim)):
        raise RuntimeError(f"an index of shape {list(index.shape)} is too large for shape {list(x.shape)}")


@publish()
@composite(saves=Saves.INPUTS)
def gather(input: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    """Pick, for each position of `index`, the element that it names along a dimension."""
    if sparse_grad:
        raise NotImplementedError("gather: sparse_grad=True is not supported")
    x, dim = at_least_1d(input), ir.wrap_dim(dim, input.ndim)
    if index.numel() == 0:
        return flat(x).narrow(0, 0, 0).reshape(index.shape)
    _check_fits(at_least_1d(index), x, dim)
    return ir.gather_along(x, dim, at_least_1d(_checked(index, x.shape[dim], RuntimeError))).reshape(
        index.shape
    )


def _reduced(x: Value, dim: int, at: Value, source: Value, reduce: str, include_self: bool) -> Value:
    if reduce not in COMBINERS:
        raise RuntimeError(f"reduce must be one of {', '.join(COMBINERS)}, not {reduce!r}")
    combine, base = COMBINERS[reduce], x.widened()
    if not include_self:
        neutral = {"sum": 0, "prod": 1, "max": base.dtype.lowest, "min": base.dtype.highest}[combine]
        base = ir.scatter_along(base, dim, at, neutral)
    result = ir.scatter_along(base, dim, at, source.widened(), combine)
    if reduce == "mean":
        count = ir.maximum(
            ir.scatter_along(ir.full(x.shape, include_self, dtypes.int64), dim, at, 1, "sum"), 1
        )
        result = div(result, count, rounding_mode=None if x.dtype.is_inexact else "floor")
    return result.to(x.dtype)


def _scattered(
    input: Value, dim: int, index: Value, source: Operand, reduce: str | None, include_self: bool = True
) -> Value:
    x, dim, new = at_least_1d(input), ir.wrap_dim(dim, input.ndim), ir.as_value(source)
    if not new.weak:
        _same_dtype(x, new)
    if index.numel() == 0:
        return input
    at = at_least_1d(_checked(index, x.shape[dim], RuntimeError))
    _check_fits(at, x, dim)
    if not new.weak:
        new = at_least_1d(new)
        _check_fits(at, new, None)
        for other, extent in enumerate(at.shape):
            new = new.narrow(other, 0, extent)
    if reduce is None:
        return ir.scatter_along(x, dim, at, new).reshape(input.shape)
    return _reduced(x, dim, at, new.to(x.dtype), reduce, include_self).reshape(input.shape)


@publish(inplace=True, partial=True)
@composite(saves=Saves.INPUTS)
def scatter(
    input: Value,
    dim: int,
    index: Value,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Value:
    """Put each element of `src` where `index` says along a dimension."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("give either src or value")
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"reduce must be 'add' or 'multiply', not {reduce!r}")
    return _scattered(input, dim, index, source, reduce and {"add": "sum", "multiply": "prod"}[reduce])


@publish(inplace=True, partial=True)
@composite(saves=Saves.INPUTS)
def scatter_add(input: Value, dim: int, index: Value, src: Value) -> Value:
    """Add each element of `src` where `index` says along a dimension."""
    return _scattered(input, dim, index, src, "sum")


@publish(inplace=True, partial=True)
@composite
def scatter_reduce(
    input: Value, dim: int, index: Value, src: Value, reduce: str, *, include_self: bool = True
) -> Value:
    """Combine each element of `src` with the one that `index` names along a dimension."""
    return _scattered(input, dim, index, src, reduce, include_self)


def _slices(
    x: Value, dim: int, index: Value, error: type[Exception] = IndexError, negative: bool = False
) -> Value:
    """Spread a vector of positions along `dim` over the other dimensions of `x`."""
    if index.ndim > 1:
        raise IndexError(f"the index must be a vector, not of shape {list(index.shape)}")
    line = _checked(index, x.shape[dim], error, negative).reshape((index.numel(), *[1] * (x.ndim - dim - 1)))
    return line.expand((*x.shape[:dim], index.numel(), *x.shape[dim + 1 :]))


@publish()
@composite(saves=Saves.INPUTS)
def index_select(input: Value, dim: int, index: Value) -> Value:
    """Pick the slices that `index` names along a dimension."""
    x, dim = at_least_1d(input), ir.wrap_dim(dim, input.ndim)
    result = ir.gather_along(x, dim, _slices(x, dim, index))
    return result if input.ndim else result.reshape(())


def _placed(input: Value, dim: int, index: Value, source: Value) -> tuple[Value, int, Value, Value]:
    x, dim, source = at_least_1d(input), ir.wrap_dim(dim, input.ndim), at_least_1d(source)
    _same_dtype(x, source)
    at = _slices(x, dim, index)
    if source.shape != at.shape:
        raise RuntimeError(f"expected a source of shape {list(at.shape)}, not {list(source.shape)}")
    return x, dim, at, source


@publish(inplace=True, partial=True)
@composite
def index_add(input: Value, dim: int, index: Value, source: Value, *, alpha: Operand | None = None) -> Value:
    """Add the slices of `source` to those that `index` names."""
    x, dim, at, source = _placed(input, dim, index, source)
    source = source if alpha is None else source.widened() * converted(alpha, x.dtype)
    return _reduced(x, dim, at, source, "sum", True).reshape(input.shape)


@publish(inplace=True, partial=True)
@composite
def index_copy(input: Value, dim: int, index: Value, source: Value) -> Value:
    """Put the slices of `source` in place of those that `index` names."""
    return ir.scatter_along(*_placed(input, dim, index, source)).reshape(input.shape)


@publish(inplace=True, partial=True)
@composite
def index_reduce(
    input: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    """Combine the slices of `source` with those that `index` names."""
    if not include_self:
        reject_complex(input)
    return _reduced(*_placed(input, dim, index, source), reduce, include_self).reshape(input.shape)


@publish(inplace=True, partial=True)
@composite
def index_fill(input: Value, dim: int, index: Value, value: Operand) -> Value:
    """Set the slices that `index` names to one value."""
    x, dim, fill = at_least_1d(input), ir.wrap_dim(dim, input.ndim), ir.as_value(value)
    if fill.ndim:
        raise RuntimeError(f"the value must be a number or a 0-d tensor, not of shape {list(fill.shape)}")
    at = _slices(x, dim, index, negative=True)

    def rule(grad: Value, out: Value, x: Value, fill: Value, at: Value) -> list[Value | None]:
        # Through a mask, so that a repeated index counts once in the value's gradient.
        marked = ir.scatter_along(ir.full(x.shape, False, dtypes.bool_), dim, at, True)
        return [ir.where(marked, 0, grad), ir.where(marked, grad, 0), None]

    fill = fill.to(x.dtype)
    return ir.with_gradient(ir.scatter_along(x, dim, at, fill), [x, fill, at], rule).reshape(input.shape)


@publish()
@composite
def take(input: Value, index: Value) -> Value:
    """Pick elements by positions that count through the flattened tensor."""
    return ir.gather(flat(input), [_checked(index, input.numel(), IndexError, negative=True)])


@publish(inplace=True, partial=True)
@composite
def put(input: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    """Write or add values at positions that count through the flattened tensor."""
    _same_dtype(input, source)
    if index.numel() != source.numel():
        raise IndexError(f"got {index.numel()} indices for {source.numel()} values")
    at = flat(_checked(index, input.numel(), IndexError, negative=True))
    return ir.scatter(flat(input), flat(source), [at], "sum" if accumulate else None).reshape(input.shape)


@publish()
@composite
def take_along_dim(input: Value, indices: Value, dim: int | None = None) -> Value:
    """Like `gather`, with broadcasting."""
    if dim is None:
        return gather(flat(input), 0, flat(indices))
    if input.ndim != indices.ndim:
        raise RuntimeError(f"the tensor has {input.ndim} dimensions and the indices have {indices.ndim}")
    dim = ir.wrap_dim(dim, input.ndim)
    common = ir.broadcast_shapes(*((*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (input, indices)))
    x, at = (x.expand((*common[:dim], *x.shape[dim : dim + 1], *common[dim + 1 :])) for x in (input, indices))
    return gather(x, dim, ir.where(at < 0, at + x.shape[dim], at))


def _check_mask(name: str, mask: Value | Tensor) -> None:
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{name}: expected a bool mask, not {mask.dtype}")


@publish()
@takes_out
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """List the elements where `mask` is true."""
    _check_mask("masked_select", mask)
    shape = ir.broadcast_shapes(input.shape, mask.shape)
    return input.expand(shape)[mask.expand(shape)]


@publish(inplace=True, partial=True)
@composite
def masked_scatter(input: Value, mask: Value, source: Value) -> Value:
    """Put the elements of `source`, in order, where `mask` is true."""
    _check_mask("masked_scatter", mask)
    _same_dtype(input, source)
    x, mask = ir.broadcast(input, mask)
    count = ir.scan("sum", flat(mask).to(dtypes.int64), 0).reshape(x.shape)
    complaint = ir.Complaint(
        RuntimeError, "the source has {size} elements, fewer than the mask", source.numel()
    )
    x = ir.check(x, count > source.numel(), complaint)
    if source.numel() == 0:
        return x
    return ir.where(mask, ir.gather(flat(source), [ir.minimum(ir.maximum(count, 1), source.numel()) - 1]), x)


@composite(name="nonzero")
def _as_columns(axes: list[Value], rank: int) -> Value:
    return ir.concat([axis.unsqueeze(1) for axis in axes], 1).narrow(1, 0, rank)


@publish()
@takes_out
@sample_by_sample
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """List the indices of the nonzero elements, as rows or as a tensor for each dimension."""
    axes = true_positions(input)
    return tuple(axes) if as_tuple else _as_columns(axes, input.ndim)


@publish()
@sample_by_sample
def argwhere(input: Tensor) -> Tensor:
    """List the indices of the nonzero elements, a row for each."""
    return nonzero(input)


@publish()
@composite
def nonzero_static(input: Value, *, size: Index, fill_value: int = -1) -> Value:
    """Like `nonzero`, cut or padded to `size` rows."""
    if size < 0:
        raise RuntimeError(f"size must not be negative, but is {size}")
    result = ir.full((size + 1, input.ndim), fill_value, dtypes.int64)
    if input.ndim and input.numel() != 0:
        # Zeros, and what does not fit, land in a spare last row.
        found = flat(ir.ne(input, 0))
        row = ir.where(found, ir.minimum(ir.scan("sum", found.to(dtypes.int64), 0) - 1, size), size)
        places = _as_columns([flat(axis) for axis in ir.coordinates(input.shape)], input.ndim)
        result = ir.scatter_along(result, 0, row.unsqueeze(1).expand(places.shape), places)
    return result.narrow(0, 0, size)


def _with_part(input: Tensor, src: Tensor, part_of: Callable[[Tensor], Any], name: str) -> Any:
    result = input.clone()
    part = part_of(result)
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: src has shape {list(src.shape)} but the part has {list(part.shape)}")
    part.copy_(src)
    return result


@publish()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """Return a copy in which one position of a dimension holds `src`."""
    return _with_part(input, src, lambda x: select(x, dim, index), "select_scatter")


@publish()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """Return a copy in which a slice holds `src`."""
    key = (slice(None),) * ir.wrap_dim(dim, input.ndim) + (slice(start, end, step),)
    return _with_part(input, src, lambda x: x[key], "slice_scatter")


@publish()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a copy in which a diagonal holds `src`."""
    return _with_part(input, src, lambda x: diagonal(x, offset, dim1, dim2), "diagonal_scatter")


@publish()
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Return a copy in which a strided view holds `src`."""
    if not input.is_contiguous() or input.storage_offset():
        raise NotImplementedError("as_strided_scatter: the input must be contiguous from the storage's start")
    return _with_part(input, src, lambda x: as_strided(x, size, stride, storage_offset), "as_strided_scatter")
