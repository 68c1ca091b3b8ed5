"""Cholesky and LDL factors of symmetric matrices, and the linear systems that they solve."""

from __future__ import annotations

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
    check_matrices,
    check_pivots,
    check_system,
    diagonal_of,
    identity_like,
    lower_part,
    per_matrix,
    raise_failures,
    with_diagonal,
)
from braze.linalg.systems import substitute


@composite(name="linalg_cholesky", autocast="float32 on cpu", saves=Saves.COPIES)
def _cholesky(A: Value, upper: bool) -> Any:
    def run(lapack: Any, a: Any) -> list[Any]:
        factor, info = lapack("potrf")(a, lower=True)
        # Not every LAPACK reports NaN.
        broken = np.flatnonzero(np.isnan(factor.diagonal()))
        return [factor, info or (broken[0] + 1 if broken.size else 0)]

    def gradient(grad: Value, out: Value, a: Value) -> list[Value]:
        middle = lower_part(out.mH @ grad)
        # The diagonal's imaginary part counts for no Hermitian change of the input. It gets PyTorch's sign.
        middle = middle if upper or not a.dtype.is_complex else with_diagonal(middle, diagonal_of(middle.mH))
        middle = (middle + lower_part(middle, True).mH) / 2
        return [substitute(out.mH, substitute(out.mH, middle, True).mH, True)]

    check_matrices(A, square=True)
    a = A.mT if upper else A
    if routines.is_small(a):
        factor, info = routines.on_matrices(
            routines.CHOLESKY, [a], [(a.shape[-2:], a.dtype), ((), dtypes.int32)]
        )
    else:
        factor, info = per_matrix("cholesky", run, [a], lambda m, n: [(m, n), ()], [a.dtype, dtypes.int32])
    factor = ir.with_adjoint(factor, [a], gradient)
    return return_types.linalg_cholesky_ex(factor.mT if upper else factor, info)


@takes_out
def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False
) -> return_types.linalg_cholesky_ex:
    """Like `cholesky`, but report a failure in `info`."""
    result = _cholesky(A, upper)
    if check_errors:
        raise_failures(
            "linalg.cholesky", result.info, "The leading minor of order {} is not positive-definite."
        )
    return result


@takes_out
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """Factor each positive definite matrix as L @ L.mH."""
    return cholesky_ex(A, upper=upper, check_errors=True).L


@composite(autocast="float32 on cpu")
def cholesky_solve(input: Value, input2: Value, upper: bool = False) -> Value:
    """Solve a positive definite system, given its Cholesky factor."""

    def gradient(grad: Value, out: Value, b: Value, factor: Value) -> list[Value]:
        by_b = cholesky_solve(grad, factor)
        outer = by_b @ out.mH
        return [by_b, -(outer + outer.mH) @ factor]

    check_system(input2, input)
    factor = input2.mH if upper else input2
    return ir.with_adjoint(
        substitute(factor.mH, substitute(factor, input, False), True), [input, factor], gradient
    )


@composite(autocast="float32 on cpu")
def cholesky_inverse(input: Value, upper: bool = False) -> Value:
    """Invert a positive definite matrix, given its Cholesky factor."""
    check_matrices(input, square=True)
    return cholesky_solve(identity_like(input), input, upper)


def _symmetry(x: Value, hermitian: bool) -> str:
    """Return how the names of LAPACK's routines for such a matrix begin."""
    return "he" if hermitian and x.dtype.is_complex else "sy"


@composite(name="linalg_ldl_factor")
def _ldl_factor(A: Value, hermitian: bool) -> Any:
    check_matrices(A, square=True)
    routine, types = _symmetry(A, hermitian) + "trf", [A.dtype, dtypes.int32, dtypes.int32]
    packed, pivots, info = per_matrix(
        "ldl_factor",
        lambda lapack, a: lapack(routine)(a, lower=True),
        [A],
        lambda m, n: [(m, n), (n,), ()],
        types,
    )
    return return_types.linalg_ldl_factor_ex(ir.detach(lower_part(packed)), pivots, info)


@takes_out
def ldl_factor_ex(
    A: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> return_types.linalg_ldl_factor_ex:
    """Like `ldl_factor`, but report a failure in `info`."""
    result = _ldl_factor(A, hermitian)
    if check_errors:
        raise_failures("linalg.ldl_factor", result.info, SINGULAR)
    return result


@takes_out
def ldl_factor(A: Tensor, *, hermitian: bool = False) -> return_types.linalg_ldl_factor:
    """Factor each symmetric matrix as L @ D @ L.mT, packed as LAPACK does."""
    return return_types.linalg_ldl_factor(*ldl_factor_ex(A, hermitian=hermitian, check_errors=True)[:2])


@composite(name="linalg_ldl_solve")
def ldl_solve(LD: Value, pivots: Value, B: Value, *, hermitian: bool = False) -> Value:
    """Solve a symmetric system, given what `ldl_factor` gave."""

    def run(lapack: Any, packed: Any, pivots: Any, b: Any) -> list[Any]:
        # LAPACK trusts its pivots: each must name a row, and negative ones come in pairs.
        swaps = pivots[0]
        paired = np.flatnonzero(swaps < 0)
        in_range = ((swaps != 0) & (swaps >= -len(swaps)) & (swaps <= len(swaps))).all()
        if not in_range or not np.array_equal(paired[::2] + 1, paired[1::2]):
            raise RuntimeError(f"linalg.ldl_solve: {swaps.tolist()} are not pivots from ldl_factor")
        return [lapack(routine)(packed, swaps, b, lower=True)[0]]

    routine = _symmetry(LD, hermitian) + "trs"
    check_system(LD, B)
    check_pivots(LD, pivots.to(None if pivots.dtype.is_inexact else dtypes.int32))
    operands = [LD, pivots.to(dtypes.int32).unsqueeze(-2), B]
    return ir.detach(per_matrix("ldl_solve", run, operands, lambda *sizes: [sizes[-2:]], [B.dtype])[0])
