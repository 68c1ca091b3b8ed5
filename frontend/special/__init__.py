"""Special functions. All run in kernels."""

from braze.core.recording import registry as _registry
from braze.ops.mathematics import erf, erfc, exp2, expm1, log1p, xlogy
from braze.ops.elementwise import round_ as round
from braze.ops.mathematics import sigmoid as expit
from braze.ops.reductions import log_softmax, logsumexp, softmax
from braze.ops.special.bessel import (
    airy_ai, bessel_j0, bessel_j1, bessel_y0, bessel_y1, i0, i0e, i1, i1e, modified_bessel_i0,
    modified_bessel_i1, modified_bessel_k0, modified_bessel_k1, scaled_modified_bessel_k0,
    scaled_modified_bessel_k1, spherical_bessel_j0,
)  # fmt: skip
from braze.ops.special.gamma import digamma, polygamma, zeta
from braze.ops.special.gamma import digamma as psi
from braze.ops.special.gamma import igamma as gammainc
from braze.ops.special.gamma import igammac as gammaincc
from braze.ops.special.gamma import lgamma as gammaln
from braze.ops.special.gamma import mvlgamma as multigammaln
from braze.ops.special.normal import entr, erfcx, erfinv, log_ndtr, logit, ndtr, ndtri, sinc, xlog1py
from braze.special.polynomials import (
    chebyshev_polynomial_t, chebyshev_polynomial_u, chebyshev_polynomial_v, chebyshev_polynomial_w,
    hermite_polynomial_h, hermite_polynomial_he, laguerre_polynomial_l, legendre_polynomial_p,
    shifted_chebyshev_polynomial_t, shifted_chebyshev_polynomial_u, shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)  # fmt: skip

_registry.publish_module(globals())
