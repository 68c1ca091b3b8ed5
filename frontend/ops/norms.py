"""Vector norms."""

from __future__ import annotations

import math
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.tensor.tensors import Tensor
from braze.ir import Dims, Value, dtypes
from braze.ops.values import all_if_empty, dropped, require_inexact


def p_norm(x: Value, order: float, dims: Dims) -> Value:
    """Return a vector norm of a wide float over `dims`, which are kept. Its gradient at zero is zero."""
    if order == 0:
        counted = ir.ne(x, 0).to(x.dtype.to_real()).sum(dims, True)
        return ir.with_gradient(counted, [x], lambda grad, out, x: [ir.full_like(x, 0)])
    if order == 1:
        return ir.abs(x).sum(dims, True)
    if math.isinf(order):
        return ir.reduce("max" if order > 0 else "min", ir.abs(x), dims, True)

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        ratio = x / ir.where(ir.eq(out, 0), 1, out)
        if order != 2:
            ratio = ir.sign(x) * ir.pow(ir.where(ir.eq(x, 0), 1, ir.abs(ratio)), order - 1)
        return [ir.where(ir.eq(out, 0), 0, grad) * ir.conj(ratio)]

    if all(x.shape[d] == 1 for d in ir.wrap_dims(dims, x.ndim)):
        # The power of a lone element could overflow or vanish, and PyTorch does not take it.
        return ir.with_gradient(ir.abs(x), [x], gradient)
    if order == 2:
        return ir.with_gradient(ir.sqrt(ir.squared_magnitude(x).sum(dims, True)), [x], gradient)
    return ir.with_gradient(ir.pow(ir.pow(ir.abs(x), order).sum(dims, True), 1 / order), [x], gradient)


def in_norm_type(x: Value, dtype: dtypes.dtype | None) -> Value:
    if dtype is not None and (
        dtype.category != x.dtype.category or dtypes.promote_types(x.dtype, dtype) is not dtype
    ):
        raise RuntimeError(f"dtype must be of the same kind as {x.dtype} and no narrower, but is {dtype}")
    return x.to(dtype)


@composite(name="linalg_vector_norm", autocast="float32 on cuda")
def vector_norm(
    input: Value,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Value:
    """Compute a p-norm over some dimensions, or all."""
    require_inexact(input)
    x, dim = in_norm_type(input, dtype), all_if_empty(dim)
    if (ord < 0 or ord == math.inf) and any(x.shape[d] == 0 for d in ir.wrap_dims(dim, x.ndim)):
        raise RuntimeError(f"the norm of order {ord} is not defined over an empty dimension")
    return dropped(p_norm(x.widened(), ord, dim), dim, keepdim).to(x.dtype.to_real())


@publish()
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Any = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Compute a vector norm, or a matrix's Frobenius or nuclear norm."""
    if p == "nuc":
        from braze.linalg import matrix_norm

        return matrix_norm(
            input, p, tuple(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype, out=out
        )
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: the order must be a number, 'fro' or 'nuc', not {p!r}")
    order = 2 if p is None or isinstance(p, str) else p
    if out is None and dtype is None:
        return vector_norm(input, order, dim, keepdim)
    return vector_norm(input, order, dim, keepdim, dtype=dtype, out=out)


@publish()
@composite(autocast="float32 on cuda")
def dist(input: Value, other: Value, p: float = 2) -> Value:
    """Compute the p-norm of the difference of two tensors."""
    return vector_norm(input - other, p)


@publish(inplace=True)
@composite(autocast="float32 on cuda")
def renorm(input: Value, p: float, dim: int, maxnorm: float) -> Value:
    """Scale each slice along a dimension down to a p-norm of `maxnorm`."""
    require_inexact(input)
    if p <= 0 or maxnorm < 0 or input.ndim < 2:
        raise RuntimeError(f"needs p > 0, maxnorm >= 0 and 2 dimensions, not {p}, {maxnorm} and {input.ndim}")
    x = input.widened()
    size = p_norm(x, p, [other for other in range(x.ndim) if other != ir.wrap_dim(dim, x.ndim)])
    return (x * ir.where(size > maxnorm, maxnorm / (size + 1e-7), 1)).to(input.dtype)
