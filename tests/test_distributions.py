import math
import pickle

import numpy as np
import pytest

import braze
from tests.scenarios import leaf, on_both, raised


def covariance(b):
    return b.outer(b) + b.diag()


# Each takes the module and two positive vectors.
DIRECT = {
    "Normal": lambda d, a, b: d.Normal(a, b),
    "LogNormal": lambda d, a, b: d.LogNormal(a, b / 4),
    "Laplace": lambda d, a, b: d.Laplace(a, b),
    "Cauchy": lambda d, a, b: d.Cauchy(a, b),
    "Gumbel": lambda d, a, b: d.Gumbel(a, b),
    "Uniform": lambda d, a, b: d.Uniform(-a, b),
    "Exponential": lambda d, a, b: d.Exponential(a),
    "Bernoulli": lambda d, a, b: d.Bernoulli(logits=a - b),
    "Geometric": lambda d, a, b: d.Geometric(a / 3),
    "Categorical": lambda d, a, b: d.Categorical(logits=a.outer(b)),
    "OneHotCategorical": lambda d, a, b: d.OneHotCategorical(a),
    "Multinomial": lambda d, a, b: d.Multinomial(5, a),
    "MultivariateNormal": lambda d, a, b: d.MultivariateNormal(a, covariance(b)),
    "Independent": lambda d, a, b: d.Independent(d.Normal(a, b), 1),
    "MixtureSameFamily": lambda d, a, b: d.MixtureSameFamily(d.Categorical(a), d.Normal(b, a)),
}
BY_REJECTION = {
    "Poisson": (lambda d, a, b: d.Poisson(a), [0.0, 1, 4]),
    "Binomial": (lambda d, a, b: d.Binomial(4, a / 3), [0.0, 1, 4]),
    "Gamma": (lambda d, a, b: d.Gamma(a, b), [0.2, 1, 4]),
    "Chi2": (lambda d, a, b: d.Chi2(a), [0.2, 1, 4]),
    "Beta": (lambda d, a, b: d.Beta(a, b), [0.2, 0.3, 0.9]),
    "Dirichlet": (lambda d, a, b: d.Dirichlet(a), [0.25, 0.25, 0.5]),
    "StudentT": (lambda d, a, b: d.StudentT(a + 6, a, b), [-1.0, 0.5, 3]),
}


def if_defined(compute):
    try:
        return compute()
    except NotImplementedError:
        return None


def describe(lib, build, point):
    a, b = leaf(lib, 3, seed=1), leaf(lib, 3, seed=2)
    p, q = build(lib.distributions, a, b), build(lib.distributions, b, a)
    value = p.sample((2,)) if point is None else lib.tensor(point)
    yield value, p.batch_shape, p.event_shape, p.has_rsample, p.mean.tolist(), p.variance.tolist()
    yield p.log_prob(value), lib.autograd.grad(p.log_prob(value).sum(), a, retain_graph=True)
    yield if_defined(lambda: p.entropy()), if_defined(lambda: p.mode.tolist())
    yield if_defined(lambda: p.icdf(lib.tensor(0.3))), if_defined(lambda: p.enumerate_support())
    if not isinstance(p, (lib.distributions.Cauchy, lib.distributions.Gumbel)):
        yield if_defined(lambda: lib.distributions.kl_divergence(p, q))
    if not isinstance(p, lib.distributions.MixtureSameFamily):
        yield if_defined(lambda: p.cdf(value).tolist())
    wider = p.expand((4, *p.batch_shape))
    yield wider.batch_shape, wider.sample().shape
    if point is None and p.has_rsample:
        yield lib.autograd.grad(p.rsample((2,)).sum(), a)


@pytest.mark.parametrize("name", DIRECT)
@on_both(rtol=1e-4, atol=1e-5)
def test_samples_and_formulas(lib, name):
    yield from describe(lib, DIRECT[name], None)


@pytest.mark.parametrize("name", BY_REJECTION)
@on_both(rtol=1e-4, atol=1e-5)
def test_formulas(lib, name):
    yield from describe(lib, *BY_REJECTION[name])


@pytest.mark.parametrize("name", BY_REJECTION)
def test_samples_have_the_right_moments(name):
    braze.manual_seed(0)
    p = BY_REJECTION[name][0](braze.distributions, leaf(braze, 3, seed=1), leaf(braze, 3, seed=2))
    samples = p.sample((20_000,)).numpy()
    np.testing.assert_allclose(samples.mean(0), p.mean.tolist(), rtol=0.04)
    np.testing.assert_allclose(samples.var(0), p.variance.tolist(), rtol=0.1)


def test_gamma_samples_move_along_their_quantiles():
    special = pytest.importorskip("scipy.special")
    braze.manual_seed(0)
    values = np.repeat([0.1, 1, 7, 49, 51, 3000], 20)
    concentration = braze.tensor(values, requires_grad=True)
    sample = braze.distributions.Gamma(concentration, 1.0).rsample()
    sample.sum().backward()
    quantile = special.gammainc(values, sample.detach().numpy())
    above, below = (special.gammaincinv(values * factor, quantile) for factor in (1 + 1e-6, 1 - 1e-6))
    np.testing.assert_allclose(concentration.grad.numpy(), (above - below) / (2e-6 * values), rtol=1e-3)


@on_both
def test_masked_categories(lib):
    logits = lib.tensor([0.5, -math.inf, 1], requires_grad=True)
    p, q = lib.distributions.Categorical(logits=logits), lib.distributions.Categorical(lib.ones(3))
    yield p.entropy(), lib.autograd.grad(p.entropy(), logits)
    yield lib.distributions.kl_divergence(p, q), lib.distributions.kl_divergence(q, p)


@on_both(rtol=1e-4, atol=1e-5)
def test_transformed_distributions(lib):
    d, loc = lib.distributions, leaf(lib, 3)
    for transforms in (
        [d.TanhTransform(cache_size=1), d.AffineTransform(1.0, -2.0)],
        [d.SigmoidTransform(), d.ExpTransform().inv],
        d.AffineTransform(loc, loc, event_dim=1),
    ):
        p = d.TransformedDistribution(d.Normal(loc - 1, 0.5), transforms)
        value = p.rsample((2,))
        yield value, p.batch_shape, p.event_shape, p.log_prob(value), p.sample(), p.expand((2, 3)).batch_shape
        yield lib.autograd.grad(p.log_prob(value).sum(), loc)


@on_both
def test_validation(lib):
    d = lib.distributions
    yield (
        raised(d.Normal, 0.0, -1.0),
        raised(d.Normal, 0.0, -1.0, validate_args=False),
        raised(d.Normal, "a", 1),
    )
    yield raised(d.Uniform, 1.0, 0.0), raised(d.Bernoulli), raised(d.Categorical, lib.tensor([-1.0, 2]))
    yield raised(d.MultivariateNormal, lib.zeros(2), lib.ones(2, 2) - lib.eye(2))
    for value in (0.5, lib.tensor(0.5), lib.zeros(3)):
        yield raised(d.Bernoulli(lib.ones(2) / 2).log_prob, value)
    yield repr(d.Normal(0.0, 1.0)), d.multinomial.Multinomial is d.Multinomial


@on_both(rtol=1e-5, atol=1e-7)
def test_rejection_samplers_follow_the_stream(lib):
    d, spread = lib.distributions, lib.tensor([0.05, 0.7, 1, 3, 40, 900])
    chances = lib.tensor([0, 0.02, 0.4, 0.9, 1])
    for p in (
        d.Gamma(spread, 2.0), d.Beta(0.4, 0.4), d.Dirichlet(spread), d.StudentT(spread + 2), d.Chi2(spread),
        d.Poisson(lib.cat([spread, lib.zeros(2)])), d.Binomial(lib.tensor([[0], [7], [30], [5000]]), chances),
    ):  # fmt: skip
        yield p.sample((40,)), lib.randn(1), p.sample()


@pytest.mark.parametrize(
    "name", ["RelaxedBernoulli", "RelaxedOneHotCategorical", "OneHotCategoricalStraightThrough"]
)
@on_both(rtol=1e-3, atol=1e-4)
def test_relaxed_distributions(lib, name):
    logits = leaf(lib, 2, 3)
    p = getattr(lib.distributions, name)(*[lib.tensor(1.5)] * ("Relaxed" in name), logits=logits)
    value = p.rsample((2,))
    yield value, p.log_prob(value.detach()), p.probs, p.expand((4, *p.batch_shape)).sample()
    yield lib.autograd.grad(value[..., 0].sum(), logits)


def test_a_transformed_distribution_can_be_pickled():
    kinds = braze.distributions
    squashed = kinds.TransformedDistribution(
        kinds.Normal(0.0, 1.0), [kinds.AffineTransform(1.0, 2.0), kinds.TanhTransform()]
    )
    value = braze.tensor([0.25, -0.5])
    assert pickle.loads(pickle.dumps(squashed)).log_prob(value).tolist() == squashed.log_prob(value).tolist()
