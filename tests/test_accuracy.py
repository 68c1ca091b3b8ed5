"""The error of each math function in ulps, against the bounds that docs/limits.md states."""

import os
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

import braze

DEVICE = os.environ.get("BRAZE_TEST_DEVICE", "cpu")
PAIRS = ("pow", "atan2", "hypot", "fmod")
OTHER_REFERENCES = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erfinv": lambda x: np.copysign(scipy.special.erfinv(x), x),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
}
# What NumPy cannot compute in extended precision.
PRECISE = {
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "erfinv": mpmath.erfinv,
    "lgamma": lambda x: mpmath.loggamma(x).real,
}


def stated_bounds():
    """Read the rows such as | `exp`, `log` | 1 | 1 | from the docs, so that the two cannot disagree."""
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \| ([\d.]+) \|$", page, re.MULTILINE)
    return {name: tuple(map(float, own)) for names, *own in rows for name in re.findall(r"\w+", names)}


BOUNDS = stated_bounds()


def reference(name):
    return OTHER_REFERENCES.get(name) or getattr(np, name, None) or getattr(scipy.special, name)


def points(dtype, count, seed=0):
    """Return random bit patterns, which meet every scale, the busy range, and the edges."""
    random, facts = np.random.default_rng(seed), np.finfo(dtype)
    patterns = random.integers(0, 256, count * facts.bits // 8, np.uint8).view(dtype)
    busy = [random.uniform(-limit, limit, count // 4) for limit in (1, 12, 110, 1e6)]
    edges = np.array([0, np.inf, np.nan, 1, 2, 88.7, 88.8, 103.9, 2**19, facts.max, facts.tiny], dtype)
    turns = (np.pi / 2 * random.integers(1, 400_000, count // 16)).astype(dtype)
    with np.errstate(all="ignore"):
        near = np.concatenate([edges, np.nextafter(edges, dtype(0)), np.nextafter(edges, dtype(np.inf))])
        return np.concatenate([patterns, *busy, turns, near, -near], dtype=dtype)


def arguments(name, dtype, count):
    x = points(dtype, count)
    return [x, np.random.default_rng(1).permutation(points(dtype, count, 1))] if name in PAIRS else [x]


def worst_error(name, inputs, exact):
    """Infinities, NaN and the sign of zero must be exact. Return the error of the rest, in ulps."""
    got = getattr(braze, name)(*(braze.tensor(x, device=DEVICE) for x in inputs)).cpu().numpy()
    rounded = exact.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert np.array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    size = np.minimum(np.abs(rounded[finite]), np.finfo(got.dtype).max * 0.75)
    errors = np.abs(got[finite] - exact[finite]) / np.spacing(size)
    flushed = (name == "sigmoid") & (size < np.finfo(got.dtype).tiny) & (got[finite] == 0)
    return float(errors[~flushed].max(initial=0))


@np.errstate(all="ignore")
def single_error(name, inputs):
    return worst_error(name, inputs, reference(name)(*(x.astype(np.float64) for x in inputs)))


@np.errstate(all="ignore")
def double_error(name):
    inputs = arguments(name, np.float64, 400 if name in PRECISE else 50_000)
    if name not in PRECISE:
        return worst_error(name, inputs, reference(name)(*(x.astype(np.longdouble) for x in inputs)))
    exact = reference(name)(*inputs).astype(np.longdouble)
    with mpmath.workprec(100):
        for position, x in enumerate(inputs[0].tolist()):
            regular = x > 0 or x % 1 if name == "lgamma" else abs(x) < 28 and np.isfinite(exact[position])
            if x and np.isfinite(x) and regular:
                exact[position] = np.longdouble(mpmath.nstr(PRECISE[name](x), 25))
    return worst_error(name, inputs, exact)


def test_the_docs_bound_every_function():
    assert len(BOUNDS) >= 28
    assert all(single <= 4 for single, _ in BOUNDS.values())


@pytest.mark.parametrize("name", BOUNDS)
def test_float32(name):
    assert single_error(name, arguments(name, np.float32, 100_000)) <= BOUNDS[name][0]


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 2e-19, reason="NumPy has no type wider than float64 here")
@pytest.mark.parametrize("name", BOUNDS)
def test_float64(name):
    assert double_error(name) <= BOUNDS[name][1]


@pytest.mark.long
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "sigmoid"])
def test_every_61st_float32(name):
    for first in range(0, 1 << 32, 61 << 20):
        x = np.arange(first, min(first + (61 << 20), 1 << 32), 61).astype(np.uint32).view(np.float32)
        assert single_error(name, [x]) <= BOUNDS[name][0]
