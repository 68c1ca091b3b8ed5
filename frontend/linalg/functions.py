"""Norms, powers and other functions of matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import takes_out
from braze.core.recording.saving import Saves
from braze.core.tensor.levels import every_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Dims, Value, dtypes
from braze.linalg.matrices import check_matrices, identity_like
from braze.linalg.orthogonal import svdvals
from braze.linalg.systems import inv, inv_ex, solve
from braze.ops import products
from braze.ops.norms import in_norm_type, vector_norm
from braze.ops.values import accumulated, dropped, in_double, require_inexact


@composite(name="linalg_matrix_norm")
def matrix_norm(
    A: Value,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Value:
    """Compute a norm of each matrix, by default Frobenius's."""
    require_inexact(A)
    if A.ndim < 2 or len(ir.wrap_dims(dim, A.ndim)) != 2:
        raise RuntimeError(f"dim must name two dimensions, but is {dim} for shape {list(A.shape)}")
    rows, columns = (ir.wrap_dim(position, A.ndim) for position in dim)
    if ord == "fro":
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        others = [position for position in range(A.ndim) if position not in (rows, columns)]
        sizes, along = svdvals(in_norm_type(A, dtype).permute([*others, rows, columns])), -1
    elif ord in (1, -1, math.inf, -math.inf):
        summed, along = (rows, columns) if ord in (1, -1) else (columns, rows)
        sizes = vector_norm(A, 1, summed, True, dtype=dtype)
    else:
        raise RuntimeError(f"the order {ord!r} is not supported")
    smallest = not isinstance(ord, str) and ord < 0
    if smallest and sizes.shape[along] == 0:
        raise IndexError(f"the norm of order {ord} is not defined for an empty matrix")
    combine = "sum" if ord == "nuc" or sizes.shape[along] == 0 else "min" if smallest else "max"
    kept = [1 if position in (rows, columns) else extent for position, extent in enumerate(A.shape)]
    return dropped(ir.reduce(combine, sizes, along).reshape(kept), dim, keepdim)


@composite(name="linalg_norm")
def norm(
    input: Value,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Value:
    """Compute a vector norm along one dimension, or a matrix norm along two."""
    count = input.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if count not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"expected one or two dimensions to reduce, not {count}")
    if isinstance(ord, str) or (ord is not None and count == 2):
        return matrix_norm(input, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@takes_out
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """Compute each matrix's condition number in a norm."""
    check_matrices(A)
    if not A.numel():
        return A.real.new_zeros(A.shape[:-2])
    if p in (None, 2, -2):
        sizes = svdvals(A)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = inv_ex(A)
    return (matrix_norm(A, p) * matrix_norm(inverse, p)).masked_fill(info > 0, math.inf)


@composite(name="linalg_matrix_power")
def _matrix_power(A: Value, n: int) -> Value:
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise RuntimeError(f"expected square matrices, not shape {list(A.shape)}")
    result = A if n else ir.with_gradient(identity_like(A), [A], lambda grad, out, a: [ir.full_like(a, 0)])
    for bit in bin(n)[3:]:
        result = result @ result @ A if bit == "1" else result @ result
    return result


@takes_out
def matrix_power(A: Tensor, n: int) -> Tensor:
    """Raise each square matrix to an integer power."""
    return _matrix_power(inv(A), -n) if n < 0 else _matrix_power(A, n)


@composite(name="linalg_matrix_exp")
def _halvings(A: Value) -> Value:
    """How often each matrix must be halved to bring its norm under one half."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2] or not A.dtype.is_inexact:
        raise RuntimeError(f"expected square floating point matrices, not {A}")
    if A.dtype.is_half:
        raise NotImplementedError(f"not implemented for {A.dtype}")
    size = ir.abs(in_double(A)).sum(-2, True).amax(-1, True)
    return ir.where((size > 0.5) & (size < math.inf), ir.ceil(ir.log2(size)) + 1, 0).to(dtypes.int64)


@composite(name="linalg_matrix_exp")
def _taylor(A: Value, halvings: Value) -> Value:
    x = in_double(A) * ir.exp2(-halvings.to(dtypes.float64))
    result = identity_like(x)
    for k in range(14, 0, -1):
        result = identity_like(x) + x @ result / k
    return result


def matrix_exp(A: Tensor) -> Tensor:
    """Compute the exponential of each square matrix."""
    halvings = _halvings(A)
    result = _taylor(A, halvings)
    for step in range(every_sample(halvings).max().item() if A.numel() else 0):
        result = (result @ result).where(halvings > step, result)
    return result.to(A.dtype)


@composite(name="linalg_multi_dot")
def multi_dot(tensors: list[Value]) -> Value:
    """Multiply a chain of matrices in the cheapest order."""
    if (
        len(tensors) < 2
        or any(x.ndim != 2 for x in tensors[1:-1])
        or not {tensors[0].ndim, tensors[-1].ndim} <= {1, 2}
    ):
        raise RuntimeError("expected two or more matrices, of which the first and the last may be vectors")
    first, *middle, last = tensors
    chain = [
        first.unsqueeze(0) if first.ndim == 1 else first,
        *middle,
        last.unsqueeze(1) if last.ndim == 1 else last,
    ]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[Any, Value]:
        if stop - start == 1:
            return 0, chain[start]
        splits = [(cheapest(start, at), cheapest(at, stop)) for at in range(start + 1, stop)]
        options = [(x + y + a.numel() * b.shape[1], a @ b) for (x, a), (y, b) in splits]
        return min(options, key=lambda option: option[0])

    return cheapest(0, len(chain))[1].reshape(first.shape[:-1] + last.shape[1:])


@composite(name="linalg_vecdot", autocast="low")
def vecdot(x: Value, y: Value, *, dim: int = -1) -> Value:
    """Take dot products along a dimension, with `x` conjugated."""
    require_inexact(x)
    if x.dtype is not y.dtype:
        raise RuntimeError(f"both tensors must have one dtype, not {x.dtype} and {y.dtype}")
    return (ir.conj(x).widened() * y.widened()).sum(dim).to(x.dtype)


@composite(name="linalg_cross")
def cross(input: Value, other: Value, *, dim: int = -1) -> Value:
    """Take cross products of 3-vectors."""
    return products.cross(input, other, dim)


@composite(name="linalg_vander", saves=Saves.VIEWS | Saves.NO_RESULTS)
def vander(x: Value, *, N: int | None = None) -> Value:
    """Put the rising powers of each element in a row."""
    x = accumulated(x if x.ndim else x.reshape([1]), None)
    if N is not None and N < 2:
        raise RuntimeError(f"N must be greater than 1, but is {N}")
    shape = (*x.shape, x.shape[-1] if N is None else N)
    return ir.scan("prod", ir.where(ir.iota(shape, -1) > 0, x.unsqueeze(-1), 1), -1)


def diagonal(A: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """View each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)


@takes_out
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Invert a tensor under `tensordot` over `ind` dimensions."""
    size = math.prod(A.shape[ind:])
    if ind <= 0 or math.prod(A.shape[:ind]) != size:
        raise RuntimeError(f"linalg.tensorinv: shape {list(A.shape)} is not square when split at {ind}")
    return inv(A.reshape(size, size)).reshape(*A.shape[ind:], *A.shape[:ind])


@takes_out
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Find the x whose `tensordot` with A is B."""
    A = A.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else A
    size = math.prod(A.shape[B.ndim :])
    if size * size != A.numel() or size != B.numel():
        raise RuntimeError(
            f"linalg.tensorsolve: shapes {list(A.shape)} and {list(B.shape)} are not a square system"
        )
    return solve(A.reshape(size, size), B.reshape(size)).reshape(A.shape[B.ndim :])
