"""Reductions, scans and the matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.primitives.elementwise import eq, where
from braze.ir.primitives.sources import full, iota
from braze.ir.primitives.views import broadcast_shapes, flip, wrap_dim, wrap_dims
from braze.ir.value import Dims, Kind, Primitive, Value

COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(combine: str, dtype: dtypes.dtype) -> float:
    return {"sum": 0, "prod": 1, "max": dtype.lowest, "min": dtype.highest}[combine]


def _exactly(x: Any) -> Any:
    return x.astype(np.float64) if x.dtype.kind not in "biu" else x


def _reduce_reference(node: Value, x: Any) -> Any:
    x = _exactly(x)
    return COMBINERS[node.attributes["combine"]].reduce(x, node.attributes["dims"], x.dtype, keepdims=True)


REDUCE = Primitive("reduce", Kind.REDUCE, _reduce_reference)


def reduce(combine: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """Fold `dims` with "sum", "prod", "max" or "min", keeping the dtype. No dimensions means no change."""
    dims = wrap_dims(dims, x.ndim)
    kept = tuple(1 if dim in dims else extent for dim, extent in enumerate(x.shape))
    folded = tuple(dim for dim in dims if x.shape[dim] != 1)
    if any(x.shape[dim] == 0 for dim in dims):
        x = full(kept, identity(combine, x.dtype), x.dtype)
    elif folded:
        wide = x.widened()
        x = Value(REDUCE, (wide,), kept, wide.dtype, combine=combine, dims=folded).to(x.dtype)
    return x if keepdim else x.reshape([extent for dim, extent in enumerate(kept) if dim not in dims])


@REDUCE.gradient
def _reduce_gradient(grad: Value, out: Value, x: Value) -> list[Value]:
    combine, dims = out.attributes["combine"], out.attributes["dims"]
    if combine == "sum":
        return [grad.expand(x.shape)]
    if combine == "prod":
        zero = eq(x, 0)
        safe = where(zero, 1, x)
        # Zero factors other than an element's own stay in as factors, which keeps higher derivatives.
        zeros, hidden = zero.to(x.dtype).sum(dims, True), where(zero, x, 0).sum(dims, True)
        others = zeros - zero.to(x.dtype)
        scale = where(eq(others, 0), 1, where(eq(others, 1), hidden - where(zero, x, 0), 0))
        return [grad * (reduce("prod", safe, dims, True) / safe * scale)]
    chosen = eq(x, out) | (ir.ne(x, x) & ir.ne(out, out))
    return [grad / chosen.to(x.dtype).sum(dims, True) * chosen]


def _scan_reference(node: Value, x: Any) -> Any:
    x = _exactly(x)
    return COMBINERS[node.attributes["combine"]].accumulate(x, node.attributes["dim"], x.dtype)


SCAN = Primitive("scan", Kind.SCAN, _scan_reference)


def scan(combine: str, x: Value, dim: int) -> Value:
    """Return the running fold along `dim`, each element included."""
    dim = wrap_dim(dim, x.ndim)
    if x.ndim == 0 or x.shape[dim] <= 1:
        return x
    wide = x.widened()
    return Value(SCAN, (wide,), x.shape, wide.dtype, combine=combine, dim=dim).to(x.dtype)


@SCAN.gradient
def _scan_gradient(grad: Value, out: Value, x: Value) -> list[Value]:
    combine, dim = out.attributes["combine"], out.attributes["dim"]

    def sum_from_end(value: Value) -> Value:
        return flip(scan("sum", flip(value, dim), dim), dim)

    if combine == "sum":
        return [sum_from_end(grad)]
    if combine == "prod":
        zeros = scan("sum", eq(x, 0).to(dtypes.int64), dim)
        before, first = eq(zeros, 0), eq(zeros, 1) & eq(x, 0)
        at_first = sum_from_end(grad * scan("prod", where(first, 1, x), dim))
        return [where(before, sum_from_end(grad * out) / where(before, x, 1), where(first, at_first, 0))]
    source = scan("max", where(eq(x, out) | ir.ne(x, x), iota(x.shape, dim), 0), dim)
    return [ir.scatter_along(ir.full_like(x, 0), dim, source, grad, "sum")]


MATMUL = Primitive("matmul", Kind.MATMUL, lambda node, a, b: _exactly(a) @ _exactly(b))


def product_of(left: Value, right: Value, **hints: bool) -> Value:
    """Multiply matrices of one dtype and equal batch shapes. Half types give the unrounded float32."""
    shape = (*left.shape[:-1], right.shape[-1])
    return Value(MATMUL, (left, right), shape, dtypes.computed_in(left.dtype), **hints)


@MATMUL.gradient
def _matmul_gradient(grad: Value, out: Value, left: Value, right: Value) -> list[Value]:
    grad = grad.to(left.dtype)
    return [product_of(grad, right.mT), product_of(left.mT, grad)]


def matmul(left: Value, right: Value, rounded: bool = True, **hints: bool) -> Value:
    """Multiply as `torch.matmul` does. With `rounded` false, half types stay float32 for an epilogue.

    With the hint `recomputed`, a gradient computes the product again rather than have it saved.
    """
    if left.ndim == 0 or right.ndim == 0:
        raise RuntimeError(f"both operands need a dimension, but have shapes {left.shape} and {right.shape}")
    if left.dtype is not right.dtype:
        raise RuntimeError(f"both operands must have the same dtype, but got {left.dtype} and {right.dtype}")
    a = left.unsqueeze(0) if left.ndim == 1 else left
    b = right.unsqueeze(1) if right.ndim == 1 else right
    if a.shape[-1] != b.shape[-2]:
        raise RuntimeError(
            f"shapes {left.shape} and {right.shape} cannot be multiplied: "
            f"inner sizes {a.shape[-1]} and {b.shape[-2]} differ"
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ()))
    if b.ndim == 2:
        # One tall product, so that the right operand's gradient needs no sum over the batch.
        result = product_of(a.reshape((ir.product(a.shape[:-1]), a.shape[-1])), b, **hints)
    else:
        result = product_of(a.expand(batch + a.shape[-2:]), b.expand(batch + b.shape[-2:]), **hints)
    return result.reshape(shape).to(left.dtype if rounded else None)


def _panels_reference(node: Value, packed: Any) -> Any:
    return packed.swapaxes(-3, -2).reshape(*node.shape[:-1], -1)[..., : node.shape[-1]]


# A matrix seen through the panels of columns that `pack_weights` cut it into.
PANELS = Primitive("panels", Kind.VIEW, _panels_reference)


def from_panels(packed: Value, shape: ir.Shape) -> Value:
    return Value(PANELS, (packed,), shape, packed.dtype)


def _locate_panels(node: Value, at: Sequence[ir.Index]) -> Sequence[ir.Index]:
    *lead, depth, column = at
    panel = node.operands[0].shape[-1]
    return [*lead, column // panel, depth, column % panel]


PANELS.locate = _locate_panels
