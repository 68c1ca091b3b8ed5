"""Leading singular vectors by random projection (Halko, Martinsson and Tropp, 2011)."""

from __future__ import annotations

import braze
from braze import linalg
from braze.core.tensor.tensors import Tensor


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, S and V, of `q` columns each, such that `A - M` is near `U diag(S) V^H`."""
    matrix = A if M is None else A - M
    if matrix.shape[-2] < matrix.shape[-1]:
        return svd_lowrank(matrix.mH, q, niter)[::-1]
    probes = braze.randn(matrix.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)
    basis = linalg.qr(matrix @ probes).Q
    for _ in range(2 if niter is None else niter):
        basis = linalg.qr(matrix @ linalg.qr(matrix.mH @ basis).Q).Q
    left, values, right = linalg.svd(basis.mH @ matrix, full_matrices=False)
    return basis @ left, values, right.mH


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """Estimate a matrix's leading principal components, as (U, S, V)."""
    most = min(A.shape[-2:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: needs 0 <= q <= {most} and niter >= 0, not {q} and {niter}")
    return svd_lowrank(A, q, niter, A.mean(-2, keepdim=True) if center else None)
