"""Special functions: precision against SciPy, and edge cases and gradients against PyTorch."""

import numpy as np
import pytest
import scipy.special

import braze
from braze.runtime.settings import counters
from tests.oracle import Input, compare, compare_errors, expression, given, integers, rows, uniform

POSITIVE = np.concatenate([np.geomspace(1e-8, 500, 150), np.linspace(0.01, 12, 150)])
REAL = np.concatenate([-POSITIVE[:-1] * 0.997, POSITIVE])
UNIT = np.concatenate([np.geomspace(1e-300, 0.5, 100), 1 - np.geomspace(1e-15, 0.5, 100)])
# Each function with SciPy's equivalent, and the points to try.
REFERENCES = {
    "digamma": (scipy.special.digamma, REAL),
    "gammaln": (scipy.special.gammaln, REAL),
    "erfcx": (scipy.special.erfcx, REAL[REAL > -25]),
    "erfinv": (scipy.special.erfinv, np.concatenate([UNIT[50:], -UNIT[50:]])),
    "ndtri": (scipy.special.ndtri, UNIT),
    "ndtr": (scipy.special.ndtr, REAL),
    "log_ndtr": (scipy.special.log_ndtr, REAL),
    "i0": (scipy.special.i0, REAL),
    "i1": (scipy.special.i1, REAL),
    "i0e": (scipy.special.i0e, REAL * 100),
    "i1e": (scipy.special.i1e, REAL),
    "bessel_j0": (scipy.special.j0, REAL),
    "bessel_j1": (scipy.special.j1, REAL),
    "bessel_y0": (scipy.special.y0, POSITIVE),
    "bessel_y1": (scipy.special.y1, POSITIVE),
    "modified_bessel_k0": (scipy.special.k0, POSITIVE),
    "modified_bessel_k1": (scipy.special.k1, POSITIVE),
    "scaled_modified_bessel_k0": (scipy.special.k0e, POSITIVE),
    "scaled_modified_bessel_k1": (scipy.special.k1e, POSITIVE),
    "spherical_bessel_j0": (lambda x: np.sinc(x / np.pi), REAL),
    "airy_ai": (lambda x: scipy.special.airy(x)[0], REAL[abs(REAL) < 100]),
}
HAVE_ZEROS = ("digamma", "gammaln", "bessel", "spherical", "airy")
INPUTS = {
    "x": uniform(11, low=-12, high=12, dtype="float64"),
    "q": uniform(11, low=0.1, high=9, dtype="float64"),
    "p": uniform(11, low=0.01, high=0.99, dtype="float64"),
    "n": integers(11, low=-1, high=12),
    "odd": given([-np.inf, -2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, np.inf, np.nan]),
}


def evaluated(name, *arrays):
    before = counters.host_calls
    result = getattr(braze.special, name)(*(Input(x, "float64").on(braze) for x in arrays)).tolist()
    assert counters.host_calls == before
    return result


@pytest.mark.parametrize("name", REFERENCES)
def test_precision(name):
    reference, points = REFERENCES[name]
    absolute = 1e-12 if name.startswith(HAVE_ZEROS) else 1e-300
    np.testing.assert_allclose(evaluated(name, points), reference(points), rtol=1e-11, atol=absolute)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma_precision(name):
    a, x = np.meshgrid(np.geomspace(1e-3, 1e4, 36), np.geomspace(1e-3, 1.02e4, 71))
    np.testing.assert_allclose(
        evaluated(name, a, x), getattr(scipy.special, name)(a, x), rtol=1e-9, atol=1e-290
    )


def test_zeta_precision():
    s, q = np.meshgrid(1 + np.geomspace(1e-3, 60, 20), np.geomspace(1e-2, 1e3, 20))
    np.testing.assert_allclose(evaluated("zeta", s, q), scipy.special.zeta(s, q), rtol=1e-11)


@pytest.mark.parametrize(
    "source",
    rows("""
    x.lgamma(); x.digamma(); x.polygamma(1); t.polygamma(3, x)
    (q + 1).mvlgamma(3); t.special.zeta(2.5, q); p.erfinv()
    t.special.erfcx(x); t.special.ndtri(p); t.special.ndtr(x)
    t.special.log_ndtr(x); t.special.entr(q); x.sinc()
    p.logit(); p.logit(0.2); t.special.xlog1py(x, q); x.i0()
    t.special.i0e(x); t.special.i1(x); t.special.i1e(x)
    t.igamma(q.detach(), x.abs()); t.igammac(q.detach(), x.abs()); t.special.expit(x); n.digamma()
    t.special.chebyshev_polynomial_t(x, n)
    t.special.chebyshev_polynomial_u(p, 3)
    t.special.hermite_polynomial_h(x, n)
    t.special.shifted_chebyshev_polynomial_v(p, n); t.special.shifted_chebyshev_polynomial_w(p, n)
    t.special.hermite_polynomial_he(x, n)
    t.special.laguerre_polynomial_l(x, n)
    t.special.legendre_polynomial_p(p, n)
    """),
)
def test_values_and_gradients(source):
    # PyTorch's own trigamma has only eight digits.
    compare(*expression(source, INPUTS), tolerance=1e-6)


@pytest.mark.parametrize(
    "name",
    rows("""
    digamma; gammaln; erfinv; erfcx; ndtri; log_ndtr; entr; logit; sinc; i0e; i1e; bessel_y0
    modified_bessel_k1
    """),
)
def test_poles_and_domains(name):
    compare(lambda t, x: getattr(t.special, name)(x), INPUTS["odd"], derivatives=0)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "xlog1py"])
def test_poles_and_domains_of_pairs(name):
    compare(
        lambda t, x: getattr(t.special, name)(x[:, None], x), given([-1, 0, 0.5, 2, np.inf]), derivatives=0
    )


@pytest.mark.parametrize(
    "source", ["x.polygamma(-1)", "q.mvlgamma(0)", "t.special.zeta(q.requires_grad_(), 2).sum().backward()"]
)
def test_errors(source):
    compare_errors(*expression(source, INPUTS))


@pytest.mark.parametrize(
    "name",
    rows("""
    hann; hamming; blackman; bartlett; cosine; nuttall; gaussian; exponential; kaiser
"""),
)
def test_windows(name):
    def windows(t, like):
        window = getattr(t.signal.windows, name)
        return [window(size, sym=sym, device=like.device) for size in (0, 1, 6) for sym in (False, True)]

    compare(windows, INPUTS["n"], derivatives=0)
