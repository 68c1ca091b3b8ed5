"""Linear algebra. Factorizations run on the host, in LAPACK; all else, gradients too, runs in kernels."""

from braze.linalg.functions import (
    cond, cross, diagonal, matrix_exp, matrix_norm, matrix_power, multi_dot, norm, tensorinv, tensorsolve,
    vander, vecdot,
)  # fmt: skip
from braze.linalg.matrices import LinAlgError
from braze.linalg.orthogonal import (
    eig, eigh, eigvals, eigvalsh, householder_product, lstsq, matrix_rank, pinv, qr, svd, svdvals,
)  # fmt: skip
from braze.linalg.symmetric import cholesky, cholesky_ex, ldl_factor, ldl_factor_ex, ldl_solve
from braze.linalg.systems import (
    det, inv, inv_ex, lu, lu_factor, lu_factor_ex, lu_solve, slogdet, solve, solve_ex, solve_triangular,
)  # fmt: skip
from braze.ops.norms import vector_norm
from braze.ops.products import matmul
from braze.core.recording import registry as _registry

_registry.publish_module(globals())
