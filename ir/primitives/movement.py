"""Primitives that place elements: pad, concat, slice update, gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from braze.ir import dtypes
from braze.ir.primitives.elementwise import eq, where
from braze.ir.primitives.reductions import COMBINERS
from braze.ir.primitives.sources import as_value, coordinates, full, full_like
from braze.ir.primitives.views import broadcast, region
from braze.ir.symbolic import Index, same
from braze.ir.value import Kind, Operand, Primitive, Value


def _pad_reference(node: Value, x: Any, fill: Any) -> Any:
    result = np.full(tuple(map(int, node.shape)), fill)
    result[tuple(slice(low, low + extent) for low, extent in zip(node.attributes["before"], x.shape))] = x
    return result


PAD = Primitive("pad", Kind.PAD, _pad_reference, cost=3)


def pad(x: Value, widths: Sequence[tuple[Index, Index]], fill: Operand = 0) -> Value:
    """Add (before, after) elements along each dimension; a negative width trims."""
    for dim, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if all(same(before + after, 0) for before, after in widths):
        return x
    shape = [extent + before + after for extent, (before, after) in zip(x.shape, widths, strict=True)]
    return Value(PAD, (x, as_value(fill).to(x.dtype)), shape, x.dtype, before=tuple(w[0] for w in widths))


@PAD.gradient
def _pad_gradient(grad: Value, out: Value, x: Value, fill: Value) -> list[Value | None]:
    for dim, before in enumerate(out.attributes["before"]):
        grad = grad.narrow(dim, before, x.shape[dim])
    return [grad, None]


CONCAT = Primitive(
    "concat", Kind.CONCAT, lambda node, *arrays: np.concatenate(arrays, node.attributes["dim"])
)


def concat(pieces: Sequence[Value], dim: int) -> Value:
    """Join values of one dtype along `dim`."""
    first = pieces[0]
    dim %= first.ndim
    for position, piece in enumerate(pieces):
        others = piece.shape[:dim] + piece.shape[dim + 1 :]
        if piece.ndim != first.ndim or others != first.shape[:dim] + first.shape[dim + 1 :]:
            raise RuntimeError(
                f"sizes must match except in dimension {dim}, but tensor 0 has shape {first.shape} "
                f"and tensor {position} has shape {piece.shape}"
            )
    pieces = [piece for piece in pieces if piece.shape[dim] != 0] or [first]
    shape = (*first.shape[:dim], sum(piece.shape[dim] for piece in pieces), *first.shape[dim + 1 :])
    return pieces[0] if len(pieces) == 1 else Value(CONCAT, pieces, shape, first.dtype, dim=dim)


@CONCAT.gradient
def _concat_gradient(grad: Value, out: Value, *pieces: Value) -> list[Value]:
    dim = out.attributes["dim"]
    start: Index = 0
    parts = []
    for piece in pieces:
        parts.append(grad.narrow(dim, start, piece.shape[dim]))
        start = start + piece.shape[dim]
    return parts


def _update_reference(node: Value, base: Any, new: Any, start: Any) -> Any:
    dim, result = node.attributes["dim"], np.array(base)
    result[region(dim, start, new.shape[dim], node.attributes["step"])] = new
    return result


UPDATE = Primitive("update", Kind.UPDATE, _update_reference)


def update(base: Value, new: Value, dim: int, start: Value | Index, step: int = 1) -> Value:
    """Return `base` with the slice that `narrow` would take replaced by `new`."""
    if step == 1 and same(new.shape[dim], base.shape[dim]):
        return new
    operands = (base, new, as_value(start).to(dtypes.int64))
    return Value(UPDATE, operands, base.shape, base.dtype, dim=dim, step=step)


@UPDATE.gradient
def _update_gradient(grad: Value, out: Value, base: Value, new: Value, start: Value) -> list[Value | None]:
    dim, step = out.attributes["dim"], out.attributes["step"]
    kept = update(grad, full_like(new, 0), dim, start, step)
    return [kept, grad.narrow(dim, start, new.shape[dim], step), None]


GATHER = Primitive("gather", Kind.GATHER, lambda node, x, *indices: x[indices], cost=4)
GATHER.gradient(lambda grad, out, x, *at: [scatter(full_like(x, 0), grad, at, "sum"), *[None] * len(at)])


def gather(x: Value, indices: Sequence[Value]) -> Value:
    """Read `x` at one index tensor per dimension; they broadcast to the result's shape.

    The indices must be in range: pass a user's through `checked_index`. Arithmetic on `iota` becomes
    plain addressing, so windows, diagonals and reflections cost no index tensor.
    """
    if x.ndim == 0:
        return x
    indices = broadcast(*(index.to(dtypes.int64) for index in indices))
    return Value(GATHER, (x, *indices), indices[0].shape, x.dtype)


def gather_matrices(x: Value, index: Value) -> Value:
    """Choose among a stack of matrices by a vector in range. A product reads them where they lie."""
    shape = (*index.shape, *x.shape[1:])
    at = broadcast(index.to(dtypes.int64).reshape((*index.shape, 1, 1)), *coordinates(shape)[1:])
    return Value(GATHER, (x, *at), shape, x.dtype, matrices=True)


def gather_along(x: Value, dim: int, index: Value) -> Value:
    """Read along `dim` at `index`, and along the other dimensions at each element's own position."""
    at = coordinates(index.shape)
    at[dim] = index
    return gather(x, at)


def _scatter_reference(node: Value, base: Any, new: Any, *indices: Any) -> Any:
    result = np.array(base)
    if node.attributes["combine"] is None:
        result[tuple(index.ravel() for index in indices)] = new.ravel()
    else:
        COMBINERS[node.attributes["combine"]].at(result, indices, new)
    return result


SCATTER = Primitive("scatter", Kind.SCATTER, _scatter_reference)


def scatter(
    base: Value, new: Value, indices: Sequence[Value], combine: str | None = None, distinct: bool = False
) -> Value:
    """Write `new` into `base` (of one dimension or more) at indices given as for `gather`.

    `combine` is "sum", "prod", "max" or "min" to merge with what is there. With None the last write wins.
    `distinct` promises that no element is written twice, as in a slice along several dimensions.
    """
    new, *indices = broadcast(new.to(base.dtype), *(index.to(dtypes.int64) for index in indices))
    promises = {"distinct": True} if distinct else {}
    return Value(SCATTER, (base, new, *indices), base.shape, base.dtype, combine=combine, **promises)


@SCATTER.gradient
def _scatter_gradient(grad: Value, out: Value, base: Value, new: Value, *at: Value) -> list[Value | None]:
    combine, unused = out.attributes["combine"], [None] * len(at)
    if combine is None:
        return [scatter(grad, full_like(new, 0), at), gather(grad, at), *unused]
    if combine == "sum":
        return [grad, gather(grad, at), *unused]
    if combine == "prod":
        # Each factor's slope is the product of the others, found without dividing by a zero.
        base_zero, new_zero = eq(base, 0), eq(new, 0)
        zeros = scatter(base_zero.to(dtypes.int64), new_zero, at, "sum")
        safe_base, safe_new = where(base_zero, 1, base), where(new_zero, 1, new)
        scaled = grad * scatter(safe_base, safe_new, at, "prod")
        by_base = where(eq(zeros, base_zero), scaled / safe_base, 0)
        return [by_base, where(eq(gather(zeros, at), new_zero), gather(scaled, at) / safe_new, 0), *unused]
    base_wins, new_wins = eq(base, out), eq(new, gather(out, at))
    share = grad / scatter(base_wins.to(grad.dtype), new_wins, at, "sum")
    return [base_wins * share, new_wins * gather(share, at), *unused]


def scatter_along(base: Value, dim: int, index: Value, new: Operand, combine: str | None = None) -> Value:
    """The inverse of `gather_along`."""
    at = coordinates(index.shape)
    at[dim] = index
    return scatter(base, full(index.shape, new, base.dtype), at, combine)
