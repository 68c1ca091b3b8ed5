"""Table lookups."""

from __future__ import annotations

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.levels import sample_by_sample
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor, alias
from braze.ir import Index, Value, dtypes
from braze.nn.functional.common import take


def _rows(input: Value, weight: Value, error: type[Exception]) -> Value:
    if weight.ndim != 2:
        raise RuntimeError(f"the weight must have 2 dimensions, not shape {list(weight.shape)}")
    if input.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"indices must be int64 or int32, not {input.dtype}")
    return ir.checked_index(input, weight.shape[0], error, "index {value} is out of range for {size} rows")


def _looked_up(weight: Value, index: Value, padding: int | None, by_frequency: bool) -> Value:
    # Gradients of a repeated row add up in the wide type.
    rows = take(weight.widened(), 0, index)
    if by_frequency:
        counts = ir.scatter(ir.full(weight.shape[:1], 0, rows.dtype), ir.full_like(index, 1), [index], "sum")
        repeats = take(counts, 0, index).unsqueeze(-1)
        rows = ir.with_gradient(
            rows, [rows, repeats], lambda grad, out, rows, repeats: [grad / repeats, None]
        )
    return rows if padding is None else ir.where(ir.eq(index, padding).unsqueeze(-1), ir.detach(rows), rows)


@composite
def _embedding(input: Value, weight: Value, padding: int | None, by_frequency: bool) -> Value:
    return _looked_up(weight, _rows(input, weight, IndexError), padding, by_frequency).to(weight.dtype)


@composite(name="embedding_bag")
def _bag_rows(input: Value, weight: Value) -> Value:
    return take(weight, 0, _rows(input, weight, RuntimeError))


def padding_row(padding_idx: int | None, count: int) -> int | None:
    if padding_idx is not None and not -count <= padding_idx < count:
        raise AssertionError(f"padding_idx {padding_idx} must be within the {count} embeddings")
    return None if padding_idx is None else padding_idx % count


def _limit_norms(input: Tensor, weight: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        rows = _embedding(input, weight, None, False)
        norms = rows.norm(norm_type, -1, keepdim=True)
        weight[input] = braze.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def _with_sparse_gradient(rows: Tensor, input: Tensor, weight: Tensor, padding: int | None) -> Tensor:
    from braze.sparse.lookups import with_sparse_gradient

    return with_sparse_gradient(rows, input, weight, padding)


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Tensor:  # fmt: skip
    """Look up a row of `weight` for each index."""
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if sparse:
        if scale_grad_by_freq and weight.requires_grad and braze.is_grad_enabled():
            raise RuntimeError("embedding: scale_grad_by_freq is not supported with sparse gradients")
        rows = _embedding(input, alias(weight), None, False)
        return _with_sparse_gradient(rows, input, weight, padding_idx)
    return _embedding(input, weight, padding_idx, scale_grad_by_freq)


def _bag_numbers(offsets: Value, count: Index) -> Value:
    """Return which bag each of `count` positions falls in."""
    starts = ir.checked_index(
        offsets, count + 1, RuntimeError, "embedding_bag: offset {value} is out of range"
    )
    before = take(starts, 0, ir.maximum(ir.iota(starts.shape) - 1, 0))
    disordered = (starts < before) | (ir.eq(ir.iota(starts.shape), 0) & ir.ne(starts, 0))
    starts = ir.check(
        starts, disordered, ir.Complaint(RuntimeError, "embedding_bag: offsets must rise from 0")
    )
    marks = ir.scatter(ir.full((count + 1,), 0, dtypes.int64), ir.full_like(starts, 1), [starts], "sum")
    return ir.maximum(ir.scan("sum", marks, 0).narrow(0, 0, count) - 1, 0)


@composite
def _embedding_bag(
    input: Value, weight: Value, offsets: Value | None, factors: Value | None, mode: str, padding: int | None,
    closed: bool, gathered: bool,
) -> Value:  # fmt: skip
    """If `gathered`, the weight holds the row of each index in turn."""
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode has to be 'sum', 'mean' or 'max', not {mode!r}")
    if factors is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights need mode 'sum', not {mode!r}")
    if factors is not None and factors.shape != input.shape:
        raise ValueError(f"per_sample_weights {factors.shape} must have the input's shape {input.shape}")
    count = input.numel()
    if input.ndim == 2 and offsets is None:
        bags, closed, bag = input.shape[0], False, ir.iota(input.shape).reshape((count,))
    elif input.ndim == 1 and offsets is not None and offsets.ndim == 1:
        bags, bag = offsets.shape[0], _bag_numbers(offsets, count)
    else:
        raise ValueError(
            f"expected a 2D input, or a 1D input with 1D offsets, but the input is {input.ndim}D"
        )
    index = (input if gathered else _rows(input, weight, RuntimeError)).reshape((count,))
    rows = weight.widened() if gathered else _looked_up(weight, index, None, False)
    rows = rows if factors is None else rows * factors.reshape((count, 1))
    if padding is not None:
        bag = ir.where(ir.eq(index, padding), bags, bag)
    # One spare bag takes the padding.
    shape, at = (bags + 1, weight.shape[1]), [bag.unsqueeze(1), ir.iota(rows.shape, 1)]
    sizes = ir.scatter(ir.full(shape[:1], 0, dtypes.int64), ir.full_like(bag, 1), [bag], "sum").unsqueeze(1)
    if mode == "max":
        best = ir.scatter(ir.full(shape, rows.dtype.lowest, rows.dtype), ir.detach(rows), at, "max")
        position = ir.iota(rows.shape)
        candidates = ir.where(rows < ir.gather(best, at), count, position)
        first = ir.scatter(ir.full(shape, count, dtypes.int64), candidates, at, "min")
        rows = ir.where(ir.eq(position, ir.gather(first, at)), rows, 0)
    result = ir.scatter(ir.full(shape, 0, rows.dtype), rows, at, "sum")
    result = result / ir.maximum(sizes, 1) if mode == "mean" else result
    return result.narrow(0, 0, bags - 1 if closed else bags).to(weight.dtype)


def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None,
    norm_type: float = 2, scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False,
    per_sample_weights: Tensor | None = None, include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:  # fmt: skip
    """Look up rows of `weight`, and take the sum, mean or maximum of each bag."""
    if scale_grad_by_freq:
        raise NotImplementedError("embedding_bag: scale_grad_by_freq is not supported")
    if input.dtype.is_floating_point and weight.dtype is dtypes.int64:
        # PyTorch still accepts its original argument order.
        input, weight = weight, input
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    padding, sparse = padding_row(padding_idx, len(weight)), bool(sparse)
    if sparse:
        if mode == "max":
            raise ValueError("embedding_bag: max mode does not support sparse weights")
        weight = _with_sparse_gradient(_bag_rows(input.flatten(), alias(weight)), input, weight, padding)
    return _embedding_bag(
        input, weight, offsets, per_sample_weights, mode, padding, include_last_offset, sparse
    )


@composite
def _one_hot(tensor: Value, count: Index) -> Value:
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(f"expected class indices of type int64, not {tensor.dtype}")
    index = ir.checked_index(
        tensor, count, RuntimeError, "one_hot: class {value} is not among the {size} classes"
    )
    return ir.eq(index.unsqueeze(-1), ir.iota((count,))).to(dtypes.int64)


@sample_by_sample
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Turn each index into a row with a single 1."""
    if num_classes == -1:
        if tensor.numel() == 0:
            raise RuntimeError("one_hot: cannot infer the number of classes from an empty tensor")
        num_classes = max(int(tensor.max()), 0) + 1
    if num_classes < 0:
        raise RuntimeError(f"one_hot: invalid number of classes {num_classes}")
    return _one_hot(tensor, num_classes)
