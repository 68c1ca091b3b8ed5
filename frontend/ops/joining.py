"""Joining tensors along a dimension, or along a diagonal."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.pieces import FEW, joined
from braze.core.recording.registry import described, publish
from braze.core.recording.writes import write_out
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ops.creation import arange


def _of_one_type(tensors: Sequence[Value]) -> list[Value]:
    if isinstance(tensors, Value):
        raise TypeError("expected a sequence of tensors, not one tensor")
    if not tensors:
        raise ValueError("expected a non-empty list of Tensors")
    if not all(isinstance(x, Value) for x in tensors):
        raise TypeError("expected a sequence of tensors, but it holds None or another sequence")
    dtype = functools.reduce(dtypes.promote_types, [x.dtype for x in tensors])
    return [x.to(dtype) for x in tensors]


@publish("cat", "concat", "concatenate", method=False)
def cat(
    tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Join tensors along a dimension that they have."""
    dim = dim if axis is None else axis
    if out is not None:
        return write_out(out, cat(tensors, dim), "cat")
    many = isinstance(tensors, (list, tuple)) and len(tensors) > FEW
    return result if many and (result := joined(tensors, dim, False)) is not None else _cat(tensors, dim)


@publish(method=False)
def stack(
    tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    dim = dim if axis is None else axis
    if out is not None:
        return write_out(out, stack(tensors, dim), "stack")
    many = isinstance(tensors, (list, tuple)) and len(tensors) > FEW
    return result if many and (result := joined(tensors, dim, True)) is not None else _stack(tensors, dim)


@composite(keeps_layout=result_strides.joined)
def _cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    pieces = _of_one_type(tensors)
    if any(piece.ndim == 0 for piece in pieces):
        raise RuntimeError("a zero-dimensional tensor cannot be concatenated")
    # An empty vector joins anything.
    kept = [piece for piece in pieces if piece.ndim != 1 or piece.shape[0] != 0]
    return ir.concat(kept, ir.wrap_dim(dim, kept[0].ndim)) if kept else pieces[0]


@composite(keeps_layout=result_strides.stacked)
def _stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    if isinstance(tensors, Sequence) and not tensors:
        raise RuntimeError("expects a non-empty list of tensors")
    pieces = _of_one_type(tensors)
    for position, piece in enumerate(pieces):
        if piece.shape != pieces[0].shape:
            raise RuntimeError(
                f"expects each tensor to be equal size, but got {list(pieces[0].shape)} at entry 0 "
                f"and {list(piece.shape)} at entry {position}"
            )
    return ir.concat([piece.unsqueeze(dim) for piece in pieces], dim)


def _at_least(tensor: Tensor, rank: int) -> Any:
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(2 if tensor.ndim == 2 else 0)
    return tensor


def _define_at_least(rank: int) -> None:
    @described(f"View each tensor with at least {rank} dimensions.")
    def at_least(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return _at_least(tensors[0], rank)
        return tuple(_at_least(x, rank) for x in (tensors[0] if len(tensors) == 1 else tensors))

    publish(f"atleast_{rank}d", method=False)(at_least)


for _rank in (1, 2, 3):
    _define_at_least(_rank)


def _define_stack(name: str, raised: Callable[[Tensor], Any], dim: int, how: str) -> None:
    @described(f"Join tensors {how}.")
    def join(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
        if not len(tensors):
            raise RuntimeError(f"{name} expects a non-empty list of tensors")
        pieces = [raised(x) for x in tensors]
        return cat(pieces, min(dim, pieces[0].ndim - 1), out=out)

    publish(name, method=False)(join)


_define_stack("vstack", lambda x: _at_least(x, 2), 0, "one below another, vectors as rows")
_define_stack("row_stack", lambda x: _at_least(x, 2), 0, "one below another, vectors as rows")
_define_stack("hstack", lambda x: _at_least(x, 1), 1, "side by side, vectors end to end")
_define_stack("dstack", lambda x: _at_least(x, 3), 2, "along their third dimension")
_define_stack(
    "column_stack",
    lambda x: x if x.ndim > 1 else x.reshape(x.numel(), 1),
    1,
    "side by side, vectors as columns",
)


@publish(method=False)
def block_diag(*tensors: Tensor) -> Tensor:
    """Put matrices along the diagonal of a larger one."""
    if not tensors:
        return arange(0.0).unsqueeze(0)
    return _block_diag(tensors)


@composite
def _block_diag(tensors: Sequence[Value]) -> Value:
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError("the tensors must have 2 or fewer dimensions")
    blocks = [x.reshape((1,) * (2 - x.ndim) + x.shape) for x in _of_one_type(tensors)]
    widths = [block.shape[1] for block in blocks]
    rows = [ir.pad(x, [(0, 0), (sum(widths[:n]), sum(widths[n + 1 :]))]) for n, x in enumerate(blocks)]
    return ir.concat(rows, 0)
