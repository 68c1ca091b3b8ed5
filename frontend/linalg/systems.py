"""Triangular systems, LU factors, and the solutions, inverses and determinants that those give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.registry import takes_out
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ir.primitives import routines
from braze.linalg.matrices import (
    SINGULAR,
    broadcast_batches,
    check_matrices,
    check_pivots,
    check_system,
    diagonal_matrix,
    diagonal_of,
    identity_like,
    lower_part,
    per_matrix,
    raise_failures,
    upper_part,
)


def substitute(a: Value, b: Value, upper: bool, unit: bool = False) -> Value:
    """Solve a x = b for a triangular `a`."""

    def run(lapack: Any, a: Any, b: Any) -> list[Any]:
        from scipy.linalg import get_blas_funcs

        return [get_blas_funcs("trsm", (a,))(1, a, b, lower=not upper, diag=unit)]

    def gradient(grad: Value, out: Value, a: Value, b: Value) -> list[Value]:
        by_b = substitute(a.mT, grad, not upper, unit)
        return [(upper_part if upper else lower_part)(-by_b @ out.mT, unit), by_b]

    if routines.is_small(a, b):
        options = {"upper": bool(upper), "unit": bool(unit)}
        types = [(b.shape[-2:], a.dtype)]
        (result,) = routines.on_matrices(routines.SUBSTITUTE, broadcast_batches(a, b), types, **options)
    else:
        (result,) = per_matrix("solve_triangular", run, [a, b], lambda n, _, rows, k: [(rows, k)], [a.dtype])
    return ir.with_gradient(result, [a, b], gradient)


@composite(name="linalg_solve_triangular")
def solve_triangular(
    A: Value, B: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    """Solve a triangular system by substitution."""
    check_system(A, B, left)
    return (
        substitute(A, B, upper, unitriangular)
        if left
        else substitute(A.mT, B.mT, not upper, unitriangular).mT
    )


def _row_order(pivots: Value, rows: ir.Index) -> Value:
    """Apply LAPACK's row swaps. Return, for each row of the factors, the row of the input."""
    swaps = ir.checked_index(pivots - 1, rows, RuntimeError, "pivots must be between 1 and {size}")
    return routines.swapped_rows(swaps, rows)


def _reordered(x: Value, pivots: Value, undo: bool) -> Value:
    x, order = broadcast_batches(x, _row_order(pivots, x.shape[-2]).unsqueeze(-1))
    order = order.expand(x.shape)
    return ir.scatter_along(ir.full_like(x, 0), -2, order, x) if undo else ir.gather_along(x, -2, order)


def _triangles(packed: Value) -> tuple[Value, Value]:
    rank = min(packed.shape[-2:])
    columns = packed.narrow(-1, 0, rank)
    return lower_part(columns, True) + identity_like(columns), upper_part(packed.narrow(-2, 0, rank))


def _lu_gradient(grads: Sequence[Value | None], results: Sequence[Value], a: Value) -> list[Value]:
    grad, (packed, pivots, _) = grads[0], results
    assert grad is not None
    (m, n), rank = a.shape[-2:], min(a.shape[-2:])
    lower, upper = _triangles(packed)
    square = packed.narrow(-1, 0, rank).narrow(-2, 0, rank)
    inner = grad.narrow(-1, 0, rank).narrow(-2, 0, rank)
    by_lower, by_upper, rest = lower_part(inner, True), upper_part(inner), []
    # What lies outside the leading square is a triangular solve by one of its factors.
    if n > m:
        rest = [substitute(square.mT, grad.narrow(-1, m, n - m), True, True)]
        by_lower = by_lower - lower_part(rest[0] @ packed.narrow(-1, m, n - m).mT, True)
    elif m > n:
        rest = [substitute(square, grad.narrow(-2, n, m - n).mT, True).mT]
        by_upper = by_upper - upper_part(packed.narrow(-2, n, m - n).mT @ rest[0])
    middle = lower_part(lower.narrow(-2, 0, rank).mT @ by_lower, True)
    middle = middle + upper_part(by_upper @ upper.narrow(-1, 0, rank).mT)
    leading = substitute(square.mT, substitute(square, middle.mT, True).mT, True, True)
    return [_reordered(ir.concat([leading, *rest], -1 if n > m else -2), pivots, True)]


def _factor(a: Value) -> list[Value]:
    """Return the packed LU factors, the pivots, and the first zero of the diagonal."""

    def run(lapack: Any, a: Any) -> list[Any]:
        packed, pivots, info = lapack("getrf")(a)
        return [packed, pivots + 1, info]

    check_matrices(a)
    types = [a.dtype, dtypes.int32, dtypes.int32]

    def shapes(m: ir.Index, n: ir.Index) -> list[ir.Shape]:
        return [(m, n), (min(m, n),), ()]

    if routines.is_small(a):
        results = routines.on_matrices(routines.LU_FACTOR, [a], list(zip(shapes(*a.shape[-2:]), types)))
    else:
        results = per_matrix("lu_factor", run, [a], shapes, types)
    return ir.with_gradients(results, [a], _lu_gradient)


@composite(name="linalg_lu_factor")
def _lu_factor(A: Value, pivot: bool) -> Any:
    if not pivot:
        raise NotImplementedError("LU without pivoting is not supported")
    return return_types.linalg_lu_factor_ex(*_factor(A))


@takes_out
def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> return_types.linalg_lu_factor_ex:
    """Like `lu_factor`, but report a failure in `info`."""
    result = _lu_factor(A, pivot)
    if check_errors:
        raise_failures("linalg.lu_factor", result.info, SINGULAR)
    return result


@takes_out
def lu_factor(A: Tensor, *, pivot: bool = True) -> return_types.linalg_lu_factor:
    """Factor each matrix into two triangles, packed as one, and its pivots."""
    return return_types.linalg_lu_factor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@composite
def lu_unpack(
    LU_data: Value, LU_pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> return_types.lu_unpack:
    """Turn what `lu_factor` gives into the matrices P, L and U."""
    check_matrices(LU_data)
    permutation = lower = upper = ir.full([0], 0, LU_data.dtype)
    if unpack_data:
        lower, upper = _triangles(LU_data)
    if unpack_pivots:
        check_pivots(LU_data, LU_pivots)
        rows = LU_data.shape[-2]
        permutation = ir.eq(_row_order(LU_pivots, rows).unsqueeze(-2), ir.iota((rows, 1))).to(LU_data.dtype)
    return return_types.lu_unpack(ir.detach(permutation), lower, upper)


@composite(name="linalg_lu", saves=Saves.COPIES)
def lu(A: Value, *, pivot: bool = True) -> return_types.linalg_lu:
    """Factor each matrix as P @ L @ U."""
    return return_types.linalg_lu(*lu_unpack(*_lu_factor(A, pivot)[:2]))


@composite(name="linalg_lu_solve")
def lu_solve(LU: Value, pivots: Value, B: Value, *, left: bool = True, adjoint: bool = False) -> Value:
    """Solve a square system, given what `lu_factor` gave."""
    check_system(LU, B, left)
    check_pivots(LU, pivots)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    if adjoint:
        return _reordered(substitute(LU.mH, substitute(LU.mH, B, False), True, True), pivots, True)
    return substitute(LU, substitute(LU, _reordered(B, pivots, False), False, True), True)


def solution(a: Value, b: Value) -> tuple[Value, Value]:
    def gradient(grad: Value, out: Value, a: Value, b: Value) -> list[Value]:
        by_b = solution(a.mT, grad)[0]
        return [-by_b @ out.mT, by_b]

    packed, pivots, info = _factor(a)
    return ir.with_gradient(lu_solve(packed, pivots, b), [a, b], gradient), info


@composite(name="linalg_solve", autocast="float32 on cpu")
def _solve(A: Value, B: Value, left: bool) -> Any:
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    b = B.unsqueeze(-1) if vectors else B
    check_system(A, b, left)
    x, info = solution(A, b) if left else solution(A.mT, b.mT)
    return return_types.linalg_solve_ex(x.squeeze(-1) if vectors else x if left else x.mT, info)


@takes_out
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> return_types.linalg_solve_ex:
    """Like `solve`, but report a failure in `info`."""
    result = _solve(A, B, left)
    if check_errors:
        raise_failures("linalg.solve", result.info, SINGULAR)
    return result


@takes_out
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Find the X for which A @ X is B."""
    return solve_ex(A, B, left=left, check_errors=True).result


@composite(name="linalg_inv", autocast="float32 on cpu")
def _inverse(A: Value) -> Any:
    check_matrices(A, square=True)
    result, info = solution(A, identity_like(A))
    result = ir.with_gradient(result, [A], lambda grad, out, a: [-out.mT @ grad @ out.mT])
    return return_types.linalg_inv_ex(result, info)


@takes_out
def inv_ex(A: Tensor, *, check_errors: bool = False) -> return_types.linalg_inv_ex:
    """Like `inv`, but report a failure in `info`."""
    result = _inverse(A)
    if check_errors:
        raise_failures("linalg.inv", result.info, SINGULAR)
    return result


@takes_out
def inv(A: Tensor) -> Tensor:
    """Invert each square matrix."""
    return inv_ex(A, check_errors=True).inverse


def _parity(pivots: Value) -> Value:
    return 1 - 2 * (ir.ne(pivots, ir.iota(pivots.shape, -1) + 1).to(dtypes.int64).sum(-1) & 1)


@composite(name="linalg_det")
def det(A: Value) -> Value:
    """Compute each square matrix's determinant."""

    def gradient(grad: Value, out: Value, a: Value) -> list[Value]:
        # The adjugate is continuous, so a tiny pivot can stand in for a zero one.
        packed, pivots, _ = _factor(a)
        nudge = ir.eq(diagonal_of(packed), 0).to(a.dtype) * float(np.finfo(a.dtype.numpy).eps)
        packed = packed + diagonal_matrix(nudge)
        scale = grad * ir.reduce("prod", diagonal_of(packed), -1) * _parity(pivots)
        transposed = ir.conj(lu_solve(packed, pivots, identity_like(a), adjoint=True))
        return [transposed * scale.unsqueeze(-1).unsqueeze(-1)]

    check_matrices(A, square=True)
    packed, pivots, _ = _factor(A)
    return ir.with_gradient(ir.reduce("prod", diagonal_of(packed), -1) * _parity(pivots), [A], gradient)


@composite(name="linalg_slogdet")
def slogdet(A: Value) -> return_types.linalg_slogdet:
    """Compute each determinant's sign, and the logarithm of its magnitude."""

    def gradient(grad: Value, out: Value, a: Value) -> list[Value]:
        return [_inverse(a).inverse.mT * grad.unsqueeze(-1).unsqueeze(-1)]

    check_matrices(A, square=True)
    packed, pivots, _ = _factor(A)
    line = diagonal_of(packed)
    sign = ir.reduce("prod", ir.sign(line), -1) * _parity(pivots)
    return return_types.linalg_slogdet(sign, ir.with_gradient(ir.log(ir.abs(line)).sum(-1), [A], gradient))


@composite
def logdet(input: Value) -> Value:
    """Compute the logarithm of each determinant, which is NaN for a negative real one."""
    sign, size = slogdet(input)
    return ir.log(sign) + size if sign.dtype.is_complex else ir.where(sign < 0, math.nan, size)
