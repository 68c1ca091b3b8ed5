import pickle

import pytest

import braze
from tests.scenarios import on_both, raised


def vectors(lib):
    return [lib.tensor(x, dtype=lib.float64, requires_grad=True) for x in ([0.6, 1.4, 2.3], [1.7, 0.8, 1.2])]


def if_defined(compute):
    try:
        return compute()
    except NotImplementedError:
        return None


def gradients(lib, result, *inputs):
    found = lib.autograd.grad(result.sum(), inputs, retain_graph=True, allow_unused=True)
    return [lib.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, found)]


TRANSFORMS = {
    "abs": lambda d: d.AbsTransform(),
    "power": lambda d: d.PowerTransform(-2.0),
    "softplus": lambda d: d.SoftplusTransform(),
    "softmax": lambda d: d.SoftmaxTransform(),
    "stick": lambda d: d.StickBreakingTransform(),
    "lower": lambda d: d.LowerCholeskyTransform(),
    "definite": lambda d: d.PositiveDefiniteTransform(),
    "correlation": lambda d: d.CorrCholeskyTransform(),
    "cumulative": lambda d: d.CumulativeDistributionTransform(d.Normal(0.0, 2.0)),
    "reshape": lambda d: d.ReshapeTransform((3, 3), (9,)),
    "independent": lambda d: d.IndependentTransform(d.ExpTransform(), 1),
    "compose": lambda d: d.ComposeTransform([d.AffineTransform(1, -2), d.StickBreakingTransform()], 1),
    "cat": lambda d: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    "stack": lambda d: d.StackTransform([d.ExpTransform(), d.TanhTransform(), d.SoftplusTransform().inv]),
    "below": lambda d: d.biject_to(d.constraints.less_than(2.0)),
    "between": lambda d: d.transform_to(d.constraints.independent(d.constraints.interval(1.0, 3.0), 2)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@on_both
def test_transforms(lib, name):
    a, b = vectors(lib)
    transform, x = TRANSFORMS[name](lib.distributions), a.outer(b) / 3
    y = transform(x)
    yield y, transform.inv(y), gradients(lib, y**2, a), if_defined(lambda: transform.sign)
    yield transform.bijective, transform.domain.event_dim, repr(transform.codomain), repr(transform)
    yield tuple(transform.forward_shape(x.shape)), tuple(transform.inverse_shape(y.shape))
    yield transform.codomain.check(y), transform == TRANSFORMS[name](lib.distributions)
    if transform.bijective:
        p = lib.distributions.TransformedDistribution(lib.distributions.Normal(x, 0.01), transform)
        yield transform.log_abs_det_jacobian(x, y), p.batch_shape, p.event_shape, p.log_prob(p.sample())


@on_both
def test_constraints(lib):
    sets = lib.distributions.constraints
    x = lib.tensor([[[1, 0], [0.6, 0.8]], [[2, 1], [1, 2]], [[1, 0], [0, 0]], [[1, 2], [2, -1]]])
    for name in (
        "square",
        "symmetric",
        "lower_triangular",
        "corr_cholesky",
        "positive_integer",
    ):
        yield getattr(sets, name).check(x), repr(getattr(sets, name))
    yield sets.positive_semidefinite.check(x[1:])
    yield sets.half_open_interval(0, 1).check(x), sets.MixtureSameFamilyConstraint(sets.positive).check(x)
    yield sets.is_dependent(sets.dependent_property(event_dim=1)(len)), sets.dependent(event_dim=2).event_dim


def low_rank(d, a, b):
    return d.LowRankMultivariateNormal(a, a.outer(b).sin()[:, :2], b)


def full_rank(d, a, b):
    return d.MultivariateNormal(a, b.outer(b) + b.diag())


DIRECT = {
    "HalfNormal": lambda d, a, b: d.HalfNormal(a),
    "HalfCauchy": lambda d, a, b: d.HalfCauchy(a),
    "Pareto": lambda d, a, b: d.Pareto(b, a + 0.2),
    "Weibull": lambda d, a, b: d.Weibull(b, a),
    "Kumaraswamy": lambda d, a, b: d.Kumaraswamy(a, b),
    "LogisticNormal": lambda d, a, b: d.LogisticNormal(a, b),
    "LowRankMultivariateNormal": low_rank,
    "GeneralizedPareto": lambda d, a, b: d.GeneralizedPareto(b.float(), b.float(), (a - 1.4).float()),
    "ContinuousBernoulli": lambda d, a, b: d.ContinuousBernoulli(a / 2.801),
    "VonMises": lambda d, a, b: d.VonMises(b, a),
}
THROUGH_GAMMA = {
    "InverseGamma": (lambda d, a, b: d.InverseGamma(a + 5, b), [0.2, 1, 4]),
    "FisherSnedecor": (lambda d, a, b: d.FisherSnedecor(a + 1, b + 12), [0.2, 1, 4]),
    "NegativeBinomial": (lambda d, a, b: d.NegativeBinomial(a, b / 3), [0, 1, 4]),
    "Wishart": (lambda d, a, b: d.Wishart(a[1] + 2, (b.outer(b) + b.diag())[1:, 1:]), [[2, 1], [1, 3]]),
    "LKJCholesky": (lambda d, a, b: d.LKJCholesky(3, a), [[1, 0, 0], [0.6, 0.8, 0], [0, -0.8, 0.6]]),
}


@pytest.mark.parametrize("name", DIRECT | THROUGH_GAMMA)
@on_both
def test_distributions(lib, name):
    build, point = THROUGH_GAMMA.get(name) or (DIRECT[name], None)
    a, b = vectors(lib)
    p, q = build(lib.distributions, a, b), build(lib.distributions, b, a)
    value = p.sample((2,)) if point is None else lib.tensor(point, dtype=lib.float64)
    yield value, p.batch_shape, p.event_shape, p.has_rsample, p.log_prob(value)
    yield gradients(lib, p.log_prob(value), a, b)
    yield if_defined(lambda: p.mean.tolist()), if_defined(lambda: p.variance.tolist())
    yield if_defined(p.entropy), if_defined(lambda: p.cdf(value).tolist())
    yield if_defined(lambda: lib.distributions.kl_divergence(p, q).tolist())
    yield if_defined(lambda: p.icdf(a.detach() / 3))
    # PyTorch's Kumaraswamy gives NaN for a mode that exists.
    if name != "Kumaraswamy":
        yield if_defined(lambda: p.mode.tolist())
    if point is None and p.has_rsample:
        yield gradients(lib, p.rsample((2,)), a, b)
    yield p.expand((4, *p.batch_shape)).sample().shape


def test_kumaraswamy_mode():
    assert braze.distributions.Kumaraswamy(2.0, 3.0).mode.item() == pytest.approx(0.2**0.5)


@on_both
def test_divergences(lib):
    d, (a, b) = lib.distributions, vectors(lib)
    new = [
        d.Pareto(b / 4, a + 0.2),
        d.ContinuousBernoulli(logits=a - b),
        d.ContinuousBernoulli(logits=(a - b) * 40),
    ]
    old = [
        d.Beta(a, b),
        d.Exponential(b),
        d.Gamma(a, b),
        d.Normal(a, b),
        d.Uniform(a - 1, a),
        d.Uniform(b / 3, b / 2),
    ]
    pairs = [pair for p in new for q in new + old for pair in ((p, q), (q, p))]
    pairs += [(low_rank(d, a, b), full_rank(d, b, a)), (full_rank(d, a, b), low_rank(d, b, a))]
    for p, q in pairs:
        yield if_defined(lambda p=p, q=q: d.kl_divergence(p, q).tolist())


@on_both
def test_errors(lib):
    d, ones = lib.distributions, lib.ones(2)
    d.Distribution.set_default_validate_args(True)  # Importing PyTorch's compiler turns it off.
    for attempt in (
        lambda: d.HalfNormal(-1.0),
        lambda: d.Pareto(2.0, 1.0).log_prob(ones),
        lambda: d.NegativeBinomial(2, ones),
        lambda: d.ContinuousBernoulli(ones * 2, validate_args=True),
        lambda: d.Wishart(0.5, lib.eye(2)),
        lambda: d.Wishart(3.0),
        lambda: d.LKJCholesky(1),
        lambda: d.LowRankMultivariateNormal(ones, ones, ones),
        lambda: d.ReshapeTransform((2,), (3,)),
        lambda: d.CatTransform([d.ExpTransform()])(ones),
        lambda: d.CorrCholeskyTransform().forward_shape((2,)),
        lambda: d.biject_to(d.constraints.lower_cholesky),
        lambda: d.transform_to.register(3, len),
    ):
        yield raised(attempt)


def test_pickling():
    p, value = braze.distributions.LogisticNormal(braze.zeros(2), 1.0), braze.tensor([0.25, 0.25, 0.5])
    assert pickle.loads(pickle.dumps(p)).log_prob(value).item() == p.log_prob(value).item()


@pytest.mark.parametrize("name", THROUGH_GAMMA)
@on_both
def test_seeded_samples(lib, name):
    p = THROUGH_GAMMA[name][0](lib.distributions, *vectors(lib))
    # By default PyTorch also draws regular Wishart samples again.
    yield p.rsample((3,), max_try_correction=0) if name == "Wishart" else p.sample((3,))
