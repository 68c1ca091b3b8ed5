"""Factorizations with orthogonal factors: QR and singular values; and eigenvalues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.saving import Saves
from braze.core.tensor.levels import sample_by_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.linalg.matrices import (
    batched,
    check_matrices,
    diagonal_matrix,
    diagonal_of,
    identity_like,
    lower_part,
    or_zeros,
    per_matrix,
    raise_failures,
    with_diagonal,
)
from braze.linalg.systems import solution, substitute

Gradients = Sequence[Value | None]


def _qr_gradient(grads: Gradients, results: Sequence[Value], a: Value) -> list[Value]:
    (q, r), (m, n) = results, a.shape[-2:]
    if q.shape[-1] > n:
        raise NotImplementedError("the complete QR factorization of a tall matrix has no derivative")
    by_q, by_r, rest = or_zeros(grads[0], q), or_zeros(grads[1], r), []
    if n > m:
        rest = [q @ by_r.narrow(-1, m, n - m)]
        by_q = by_q + a.narrow(-1, m, n - m) @ by_r.narrow(-1, m, n - m).mH
        r, by_r = r.narrow(-1, 0, m), by_r.narrow(-1, 0, m)
    middle = r @ by_r.mH - by_q.mH @ q
    middle = with_diagonal(middle, ir.real(diagonal_of(middle))) if a.dtype.is_complex else middle
    middle = lower_part(middle) + lower_part(middle, True).mH
    return [ir.concat([substitute(r, (by_q + q @ middle).mH, True).mH, *rest], -1)]


@composite(name="linalg_qr", autocast="float32 on cpu", saves=Saves.COPIES)
def qr(A: Value, mode: str = "reduced") -> return_types.linalg_qr:
    """Factor each matrix into orthonormal columns and an upper triangle."""
    check_matrices(A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    m, n = A.shape[-2:]
    kind: Any = "reduced" if mode == "r" else mode
    inner = m if mode == "complete" else min(m, n)
    factors = batched(
        "qr", lambda a: np.linalg.qr(a, kind), A, [((m, inner), A.dtype), ((inner, n), A.dtype)]
    )
    q, r = ir.with_adjoints(factors, [A], _qr_gradient)
    return return_types.linalg_qr(ir.full([0], 0, A.dtype) if mode == "r" else q, r)


@composite(autocast="float32 on cpu")
def geqrf(input: Value) -> return_types.geqrf:
    """Factor each matrix into Householder reflectors and a triangle, packed as LAPACK does."""
    check_matrices(input)
    types = [input.dtype] * 2
    packed = per_matrix(
        "geqrf", lambda lapack, a: lapack("geqrf")(a), [input], lambda m, n: [(m, n), (min(m, n),)], types
    )
    return return_types.geqrf(*packed)


@composite(name="ormqr", autocast="float32 on cpu")
def reflect(input: Value, tau: Value, other: Value, transpose: bool) -> Value:
    """Multiply `other` by the product of Householder reflections, which is I - V T V'."""
    check_matrices(input, other, tau.unsqueeze(-1))
    if tau.shape[:-1] != input.shape[:-2] or tau.shape[-1] > min(input.shape[-2:]):
        raise RuntimeError(
            f"tau of shape {list(tau.shape)} does not suit reflectors of shape {list(input.shape)}"
        )
    columns = input.narrow(-1, 0, tau.shape[-1])
    v = lower_part(columns, True) + identity_like(columns)
    # T solves (I + diag(tau) S) T = diag(tau), where S is the part of V' V above the diagonal.
    t = substitute(tau.unsqueeze(-1) * (v.mH @ v), diagonal_matrix(tau), True, True)
    return other - v @ ((t.mH if transpose else t) @ (v.mH @ other))


@composite(name="linalg_householder_product", autocast="float32 on cpu")
def householder_product(A: Value, tau: Value) -> Value:
    """Multiply out the reflectors that `geqrf` gives."""
    check_matrices(A)
    if A.shape[-2] < A.shape[-1]:
        raise RuntimeError(f"expected at least as many rows as columns, not shape {list(A.shape)}")
    return reflect(A, tau, identity_like(A), False)


def _differences(line: Value) -> Value:
    """Return line[j] - line[i] at (i, j), with ones on the diagonal."""
    gaps = line.unsqueeze(-2) - line.unsqueeze(-1)
    return gaps + identity_like(gaps)


def _free_of_phase(x: Value, turn: Value, name: str) -> Value:
    """Return `x`, and check that the loss does not change with the vectors' phases, which are arbitrary."""
    message = f"linalg.{name}: the loss depends on the phase of complex vectors, so it has no gradient"
    return ir.check(x, ir.abs(ir.imag(diagonal_of(turn))) > 1e-2, ir.Complaint(RuntimeError, message))


def _eigh_gradient(grads: Gradients, results: Sequence[Value], a: Value) -> list[Value]:
    values, vectors = results
    middle = diagonal_matrix(or_zeros(grads[0], values))
    if grads[1] is not None:
        turned = vectors.mH @ grads[1]
        if a.dtype.is_complex:
            turned = _free_of_phase(turned, turned, "eigh") * (1 - identity_like(turned))
        middle = middle + (turned - turned.mH) / (2 * _differences(values))
    return [vectors @ middle.to(a.dtype) @ vectors.mH]


@composite(name="linalg_eigh", autocast="float32 on cpu")
def eigh(A: Value, UPLO: str = "L") -> return_types.linalg_eigh:
    """Compute the eigenvalues, rising, and eigenvectors of each Hermitian matrix."""
    check_matrices(A, square=True)
    side: Any = UPLO.upper()
    if side not in ("L", "U"):
        raise RuntimeError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    types = [(A.shape[-1:], A.dtype.to_real()), (A.shape[-2:], A.dtype)]
    results = batched("eigh", lambda a: np.linalg.eigh(a, side), A, types)
    return return_types.linalg_eigh(*ir.with_adjoints(results, [A], _eigh_gradient))


@composite(name="linalg_eigvalsh", autocast="float32 on cpu", saves=Saves.COPIES)
def eigvalsh(A: Value, UPLO: str = "L") -> Value:
    """Compute the eigenvalues of each Hermitian matrix, rising."""
    return eigh(A, UPLO).eigenvalues


def _eig_gradient(grads: Gradients, results: Sequence[Value], a: Value) -> list[Value]:
    values, vectors = results
    middle = by_values = or_zeros(grads[0], values)
    if grads[1] is None:
        middle = diagonal_matrix(by_values)
    else:
        turned = vectors.mH @ grads[1]
        # The vectors keep their length, so the part of the gradient that would stretch them is dropped.
        stretch = (vectors.mH @ vectors) * ir.real(diagonal_of(turned)).unsqueeze(-2)
        turned = _free_of_phase(turned, turned, "eig") - stretch
        middle = with_diagonal(turned / ir.conj(_differences(values)), by_values)
    return [solution(vectors.mH, middle @ vectors.mH)[0]]


@composite(name="linalg_eig", autocast="float32 on cpu")
def eig(A: Value) -> return_types.linalg_eig:
    """Compute the eigenvalues and eigenvectors of each square matrix, as complex numbers."""
    check_matrices(A, square=True)
    types = [(shape, A.dtype.to_complex()) for shape in (A.shape[-1:], A.shape[-2:])]
    results = batched("eig", np.linalg.eig, A, types)
    return return_types.linalg_eig(*ir.with_adjoints(results, [A], _eig_gradient))


@composite(name="linalg_eigvals", autocast="float32 on cpu", saves=Saves.COPIES)
def eigvals(A: Value) -> Value:
    """Compute the eigenvalues of each square matrix, as complex numbers."""
    return eig(A).eigenvalues


def _svd_gradient(grads: Gradients, results: Sequence[Value], a: Value) -> list[Value]:
    s, rank = results[1], results[1].shape[-1]
    u, v = results[0].narrow(-1, 0, rank), results[2].mH.narrow(-1, 0, rank)
    middle = diagonal_matrix(or_zeros(grads[1], s)).to(a.dtype)
    if grads[0] is None and grads[2] is None:
        return [u @ middle @ v.mH]
    by_u = or_zeros(grads[0], results[0]).narrow(-1, 0, rank)
    by_v = or_zeros(grads[2], results[2]).mH.narrow(-1, 0, rank)
    left, right = u.mH @ by_u, v.mH @ by_v
    skew = (left - left.mH) * s.unsqueeze(-2) + s.unsqueeze(-1) * (right - right.mH)
    if a.dtype.is_complex:
        # Only the difference of the two sides' phases is determined by the input.
        phases = ir.imag(diagonal_of(left - right)) / (2 * s)
        skew = with_diagonal(_free_of_phase(skew, left + right, "svd"), phases * 1j)
    result = u @ (middle + skew / _differences(s * s)) @ v.mH
    if a.shape[-2] > rank:
        result = result + ((by_u - u @ left) / s.unsqueeze(-2)) @ v.mH
    if a.shape[-1] > rank:
        result = result + u @ ((by_v - v @ right) / s.unsqueeze(-2)).mH
    return [result]


@composite(name="linalg_svd", autocast="float32 on cpu")
def svd(A: Value, full_matrices: bool = True, *, driver: str | None = None) -> return_types.linalg_svd:
    """Factor each matrix as U @ diag(S) @ Vh."""
    check_matrices(A)
    if driver is not None:
        raise NotImplementedError("choosing a driver is not supported")
    (m, n), rank = A.shape[-2:], min(A.shape[-2:])
    shapes = [(m, m if full_matrices else rank), (rank,), (n if full_matrices else rank, n)]
    types = list(zip(shapes, (A.dtype, A.dtype.to_real(), A.dtype)))
    results = batched("svd", lambda a: np.linalg.svd(a, full_matrices), A, types)
    return return_types.linalg_svd(*ir.with_adjoints(results, [A], _svd_gradient))


@composite(name="linalg_svdvals", autocast="float32 on cpu", saves=Saves.COPIES)
def svdvals(A: Value, *, driver: str | None = None) -> Value:
    """Compute each matrix's singular values, falling."""
    return svd(A, False, driver=driver).S


def _significant(a: Value, sizes: Value, atol: Operand | None, rtol: Operand | None) -> Value:
    """Say which singular values count. An absolute tolerance above zero replaces the default relative one."""
    absolute = ir.as_value(0 if atol is None else atol).to(dtypes.float64)
    default = ir.mul(float(np.finfo(a.dtype.numpy).eps), max(a.shape[-2:]))
    relative = ir.where(absolute > 0, 0, default.to(dtypes.float64)) if rtol is None else ir.as_value(rtol)
    return sizes > ir.maximum(absolute, relative * sizes.amax(-1).to(dtypes.float64)).unsqueeze(-1)


@composite(name="linalg_matrix_rank", autocast="float32 on cpu")
def matrix_rank(
    A: Value,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Value:
    """Count each matrix's singular values above a tolerance."""
    if tol is not None and (atol is not None or rtol is not None):
        raise TypeError("give either tol, or atol and rtol")
    sizes = ir.abs(eigvalsh(A)) if hermitian else svdvals(A)
    atol, rtol = (atol, rtol) if tol is None else (tol, 0)
    return _significant(A, sizes, atol, rtol).to(dtypes.int64).sum(-1)


@composite(name="linalg_pinv", autocast="float32 on cpu")
def pinv(
    A: Value,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Value:
    """Compute each matrix's Moore-Penrose inverse."""

    def gradient(grad: Value, out: Value, a: Value) -> list[Value]:
        # The last two terms vanish for an invertible matrix.
        rows, columns = grad.mH @ out @ out.mH, out.mH @ out @ grad.mH
        return [-out.mH @ grad @ out.mH + (rows - a @ (out @ rows)) + (columns - columns @ out @ a)]

    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("give either rcond, or atol and rtol")
    if A.numel() == 0:
        return A.mH
    if hermitian:
        s, u = eigh(A)
        vh = u.mH
    else:
        u, s, vh = svd(A, False)
    kept = _significant(A, ir.abs(s), atol, rtol if rcond is None else rcond)
    return ir.with_adjoint((vh.mH * ir.where(kept, 1 / s, 0).unsqueeze(-2)) @ u.mH, [A], gradient)


@sample_by_sample
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> return_types.linalg_lstsq:
    """Every driver solves by singular values; they differ in what else they report."""
    driver = driver or ("gelsy" if A.device.type == "cpu" else "gels")
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: the driver must be gels, gelsy, gelsd or gelss, not {driver!r}")
    # As in LAPACK, gels has no cutoff, and a negative one stands for the machine's precision.
    if driver == "gels":
        rcond = None
    elif rcond is not None and rcond < 0:
        rcond = float(np.finfo(A.dtype.numpy).eps)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    b = B.unsqueeze(-1) if vectors else B
    x, rank = pinv(A, rcond) @ b, matrix_rank(A, rtol=rcond)
    rank = rank.expand(x.shape[:-2]).clone()
    m, n = A.shape[-2:]
    if driver == "gels":
        raise_failures("linalg.lstsq", rank < min(m, n), "The matrix does not have full rank.")
    residuals = nothing = A.real.new_empty(0)
    if m > n and driver != "gelsy" and (rank == n).all():
        residuals = (A @ x - b).abs().square().sum(-2)
    sizes = (
        svdvals(A.detach()).expand(*rank.shape, -1).clone()
        if driver in ("gelsd", "gelss")
        else A.real.new_empty(0)
    )
    rank = nothing.long() if driver == "gels" else rank
    return return_types.linalg_lstsq(x.squeeze(-1) if vectors else x, residuals, rank, sizes)
