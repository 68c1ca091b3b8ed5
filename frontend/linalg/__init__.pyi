# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
import braze.ir.dtypes
import braze.return_types
import builtins
import typing
from braze.core.tensor.tensors import Tensor as Tensor

from braze.linalg.matrices import LinAlgError as LinAlgError
def cholesky(A: Tensor, *, upper: builtins.bool = False, out: typing.Any = ...) -> Tensor: """Factor each positive definite matrix as L @ L.mH."""
def cholesky_ex(A: Tensor, *, upper: builtins.bool = False, check_errors: builtins.bool = False, out: typing.Any = ...) -> braze.return_types.linalg_cholesky_ex: """Like `cholesky`, but report a failure in `info`."""
def cond(A: Tensor, p: builtins.float | builtins.str | None = None, *, out: typing.Any = ...) -> Tensor: """Compute each matrix's condition number in a norm."""
def cross(input: Tensor, other: Tensor, *, dim: builtins.int = -1, out: typing.Any = ...) -> Tensor: """Take cross products of 3-vectors."""
def det(A: Tensor, *, out: typing.Any = ...) -> Tensor: """Compute each square matrix's determinant."""
def diagonal(A: Tensor, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1) -> Tensor: """View each matrix's diagonal."""
def eig(A: Tensor, *, out: typing.Any = ...) -> braze.return_types.linalg_eig: """Compute the eigenvalues and eigenvectors of each square matrix, as complex numbers."""
def eigh(A: Tensor, UPLO: builtins.str = 'L', *, out: typing.Any = ...) -> braze.return_types.linalg_eigh: """Compute the eigenvalues, rising, and eigenvectors of each Hermitian matrix."""
def eigvals(A: Tensor, *, out: typing.Any = ...) -> Tensor: """Compute the eigenvalues of each square matrix, as complex numbers."""
def eigvalsh(A: Tensor, UPLO: builtins.str = 'L', *, out: typing.Any = ...) -> Tensor: """Compute the eigenvalues of each Hermitian matrix, rising."""
def householder_product(A: Tensor, tau: Tensor, *, out: typing.Any = ...) -> Tensor: """Multiply out the reflectors that `geqrf` gives."""
def inv(A: Tensor, *, out: typing.Any = ...) -> Tensor: """Invert each square matrix."""
def inv_ex(A: Tensor, *, check_errors: builtins.bool = False, out: typing.Any = ...) -> braze.return_types.linalg_inv_ex: """Like `inv`, but report a failure in `info`."""
def ldl_factor(A: Tensor, *, hermitian: builtins.bool = False, out: typing.Any = ...) -> braze.return_types.linalg_ldl_factor: """Factor each symmetric matrix as L @ D @ L.mT, packed as LAPACK does."""
def ldl_factor_ex(A: Tensor, *, hermitian: builtins.bool = False, check_errors: builtins.bool = False, out: typing.Any = ...) -> braze.return_types.linalg_ldl_factor_ex: """Like `ldl_factor`, but report a failure in `info`."""
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: builtins.bool = False, out: typing.Any = ...) -> Tensor: """Solve a symmetric system, given what `ldl_factor` gave."""
def lstsq(A: Tensor, B: Tensor, rcond: builtins.float | None = None, *, driver: builtins.str | None = None) -> braze.return_types.linalg_lstsq: """Every driver solves by singular values; they differ in what else they report."""
def lu(A: Tensor, *, pivot: builtins.bool = True, out: typing.Any = ...) -> braze.return_types.linalg_lu: """Factor each matrix as P @ L @ U."""
def lu_factor(A: Tensor, *, pivot: builtins.bool = True, out: typing.Any = ...) -> braze.return_types.linalg_lu_factor: """Factor each matrix into two triangles, packed as one, and its pivots."""
def lu_factor_ex(A: Tensor, *, pivot: builtins.bool = True, check_errors: builtins.bool = False, out: typing.Any = ...) -> braze.return_types.linalg_lu_factor_ex: """Like `lu_factor`, but report a failure in `info`."""
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: builtins.bool = True, adjoint: builtins.bool = False, out: typing.Any = ...) -> Tensor: """Solve a square system, given what `lu_factor` gave."""
def matmul(input: Tensor, other: Tensor, *, out: typing.Any = ...) -> Tensor: """Multiply matrices or vectors, broadcasting over batches."""
def matrix_exp(A: Tensor) -> Tensor: """Compute the exponential of each square matrix."""
def matrix_norm(A: Tensor, ord: builtins.float | builtins.str = 'fro', dim: typing.Sequence[builtins.int] = ..., keepdim: builtins.bool = False, *, dtype: braze.ir.dtypes.dtype | None = None, out: typing.Any = ...) -> Tensor: """Compute a norm of each matrix, by default Frobenius's."""
def matrix_power(A: Tensor, n: builtins.int, *, out: typing.Any = ...) -> Tensor: """Raise each square matrix to an integer power."""
def matrix_rank(A: Tensor, tol: Tensor | builtins.int | builtins.float | builtins.complex | builtins.bool | None = None, hermitian: builtins.bool = False, *, atol: Tensor | builtins.int | builtins.float | builtins.complex | builtins.bool | None = None, rtol: Tensor | builtins.int | builtins.float | builtins.complex | builtins.bool | None = None, out: typing.Any = ...) -> Tensor: """Count each matrix's singular values above a tolerance."""
def multi_dot(tensors: typing.Sequence[Tensor], *, out: typing.Any = ...) -> Tensor: """Multiply a chain of matrices in the cheapest order."""
def norm(input: Tensor, ord: builtins.float | builtins.str | None = None, dim: builtins.int | typing.Sequence[builtins.int] | None = None, keepdim: builtins.bool = False, *, dtype: braze.ir.dtypes.dtype | None = None, out: typing.Any = ...) -> Tensor: """Compute a vector norm along one dimension, or a matrix norm along two."""
def pinv(A: Tensor, rcond: Tensor | builtins.int | builtins.float | builtins.complex | builtins.bool | None = None, hermitian: builtins.bool = False, *, atol: Tensor | builtins.int | builtins.float | builtins.complex | builtins.bool | None = None, rtol: Tensor | builtins.int | builtins.float | builtins.complex | builtins.bool | None = None, out: typing.Any = ...) -> Tensor: """Compute each matrix's Moore-Penrose inverse."""
def qr(A: Tensor, mode: builtins.str = 'reduced', *, out: typing.Any = ...) -> braze.return_types.linalg_qr: """Factor each matrix into orthonormal columns and an upper triangle."""
def slogdet(A: Tensor, *, out: typing.Any = ...) -> braze.return_types.linalg_slogdet: """Compute each determinant's sign, and the logarithm of its magnitude."""
def solve(A: Tensor, B: Tensor, *, left: builtins.bool = True, out: typing.Any = ...) -> Tensor: """Find the X for which A @ X is B."""
def solve_ex(A: Tensor, B: Tensor, *, left: builtins.bool = True, check_errors: builtins.bool = False, out: typing.Any = ...) -> braze.return_types.linalg_solve_ex: """Like `solve`, but report a failure in `info`."""
def solve_triangular(A: Tensor, B: Tensor, *, upper: builtins.bool, left: builtins.bool = True, unitriangular: builtins.bool = False, out: typing.Any = ...) -> Tensor: """Solve a triangular system by substitution."""
def svd(A: Tensor, full_matrices: builtins.bool = True, *, driver: builtins.str | None = None, out: typing.Any = ...) -> braze.return_types.linalg_svd: """Factor each matrix as U @ diag(S) @ Vh."""
def svdvals(A: Tensor, *, driver: builtins.str | None = None, out: typing.Any = ...) -> Tensor: """Compute each matrix's singular values, falling."""
def tensorinv(A: Tensor, ind: builtins.int = 2, *, out: typing.Any = ...) -> Tensor: """Invert a tensor under `tensordot` over `ind` dimensions."""
def tensorsolve(A: Tensor, B: Tensor, dims: typing.Sequence[builtins.int] | None = None, *, out: typing.Any = ...) -> Tensor: """Find the x whose `tensordot` with A is B."""
def vander(x: Tensor, *, N: builtins.int | None = None, out: typing.Any = ...) -> Tensor: """Put the rising powers of each element in a row."""
def vecdot(x: Tensor, y: Tensor, *, dim: builtins.int = -1, out: typing.Any = ...) -> Tensor: """Take dot products along a dimension, with `x` conjugated."""
def vector_norm(input: Tensor, ord: builtins.float = 2, dim: builtins.int | typing.Sequence[builtins.int] | None = None, keepdim: builtins.bool = False, *, dtype: braze.ir.dtypes.dtype | None = None, out: typing.Any = ...) -> Tensor: """Compute a p-norm over some dimensions, or all."""
