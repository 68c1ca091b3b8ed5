"""The older spellings of `braze.linalg`, as top-level functions and methods."""

from __future__ import annotations

from typing import Any

from braze import linalg, return_types
from braze.core.recording.registry import also_named, publish, takes_out
from braze.core.tensor.tensors import Tensor
from braze.linalg import orthogonal, symmetric, systems

_AS_THEY_ARE: dict[str, Any] = {
    "logdet": systems.logdet,
    "matrix_exp": also_named(input="A")(linalg.matrix_exp),
    "cholesky_solve": symmetric.cholesky_solve,
    "cholesky_inverse": symmetric.cholesky_inverse,
    "geqrf": orthogonal.geqrf,
    "orgqr": also_named(input="A", input2="tau")(linalg.householder_product),
}
for _name, _function in _AS_THEY_ARE.items():
    publish(_name)(_function)
publish(method=False)(systems.lu_unpack)


@publish()
@takes_out
def inverse(input: Tensor) -> Tensor:
    """Invert each square matrix."""
    return linalg.inv(input)


@publish()
def det(input: Tensor) -> Tensor:
    """Compute each square matrix's determinant."""
    return linalg.det(input)


@publish()
@takes_out
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Raise each square matrix to an integer power."""
    return linalg.matrix_power(input, n)


@publish()
@takes_out
def slogdet(input: Tensor) -> return_types.slogdet:
    """Compute each determinant's sign, and the logarithm of its magnitude."""
    return return_types.slogdet(*linalg.slogdet(input))


@publish()
@takes_out
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The older name of `linalg.cholesky`."""
    return linalg.cholesky(input, upper=upper)


@publish()
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """Compute each matrix's Moore-Penrose inverse."""
    return linalg.pinv(input, rcond)


@publish()
@takes_out
def qr(input: Tensor, some: bool = True) -> return_types.qr:
    """The older form of `linalg.qr`."""
    return return_types.qr(*linalg.qr(input, "reduced" if some else "complete"))


@publish()
@takes_out
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> return_types.svd:
    """Like `linalg.svd`, but with V in place of its adjoint."""
    u, s, vh = linalg.svd(input, not (some and compute_uv))
    return (
        return_types.svd(u, s, vh.mH)
        if compute_uv
        else return_types.svd(u.new_zeros(u.shape), s, u.new_zeros(vh.shape))
    )


@publish()
@takes_out
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    """The older name of `linalg.lu_factor`."""
    return linalg.lu_factor_ex(A, pivot=pivot)[: 2 + get_infos]


@publish()
@takes_out
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Like `linalg.lu_solve`, with the right side first."""
    return linalg.lu_solve(LU_data, LU_pivots, b)


@publish()
@takes_out
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> return_types.triangular_solve:
    """The older form of `linalg.solve_triangular`."""
    x = linalg.solve_triangular(
        A.mT if transpose else A, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return return_types.triangular_solve(x, A.expand(*x.shape[:-2], -1, -1).clone())


@publish()
@takes_out
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiply a matrix by the reflectors that `geqrf` gives."""
    if left:
        return orthogonal.reflect(input, tau, other, transpose)
    return orthogonal.reflect(input, tau, other.mH, not transpose).mH


@publish(method=False)
@takes_out
def chain_matmul(*matrices: Tensor) -> Tensor:
    """The older name of `linalg.multi_dot`."""
    return matrices[0].clone() if len(matrices) == 1 else linalg.multi_dot(matrices)


@publish(method=False)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Put the powers of each element in a row, falling by default."""
    count = len(x) if N is None else N
    if x.ndim != 1 or count < 0:
        raise RuntimeError(f"vander: expected a vector and N >= 0, not shape {list(x.shape)} and {N}")
    powers = linalg.vander(x, N=max(count, 2))[:, :count]
    return powers.clone() if increasing else powers.flip(1)
