"""The bases of the distributions, and the divergences between families."""

import importlib

import pytest
import torch

import braze
from tests.oracle import compare, given

PARAMETERS = given([0.6, 1.4, 2.3], "float64"), given([1.7, 0.8, 1.2], "float64")
MAKERS = {
    "Bernoulli": lambda d, a, b: d.Bernoulli(a / 3),
    "Binomial": lambda d, a, b: d.Binomial(4, a / 3),
    "Dirichlet": lambda d, a, b: d.Dirichlet(a * b),
    "Exponential": lambda d, a, b: d.Exponential(a),
    "HalfNormal": lambda d, a, b: d.HalfNormal(a),
    "Poisson": lambda d, a, b: d.Poisson(a),
    # One interval lies within the unit interval, one covers it, and one is beyond it.
    "Uniform": lambda d, a, b: d.Uniform(a.new_tensor([0.1, -0.3, 1.1]) * a, a.new_tensor([0.5, 2.1, 4]) * b),
    "RelaxedBernoulli": lambda d, a, b: d.RelaxedBernoulli(b[0], logits=a),
    "RelaxedOneHotCategorical": lambda d, a, b: d.RelaxedOneHotCategorical(b[0], logits=a),
    **{
        name: lambda d, a, b, name=name: getattr(d, name)(a, b)
        for name in ("Beta", "Gamma", "Gumbel", "Laplace", "LogNormal", "Normal")
    },
}
PAIRS = sorted((p.__name__, q.__name__) for p, q in torch.distributions.kl._KL_REGISTRY)


def test_every_pair_of_pytorchs_is_registered():
    assert set(PAIRS) - {(p.__name__, q.__name__) for p, q in braze.distributions.kl._rules} == set()


def test_classes_have_pytorchs_bases():
    names = [
        name for name in torch.distributions.__all__ if isinstance(getattr(torch.distributions, name), type)
    ]

    def relations(d):
        return {(a, b) for a in names for b in names if issubclass(getattr(d, a), getattr(d, b))}

    assert relations(braze.distributions) == relations(torch.distributions)


@pytest.mark.parametrize(
    "first", sorted({p for p, q in PAIRS if p in MAKERS and q in MAKERS and p != "Binomial"})
)
def test_divergences(first):
    def divergences(t, a, b):
        d = t.distributions
        others = [MAKERS[q](d, b, a) for p, q in PAIRS if p == first and q in MAKERS]
        return [d.kl_divergence(MAKERS[first](d, a, b), other) for other in others]

    compare(divergences, *PARAMETERS, derivatives=0)


@pytest.mark.parametrize(
    "name", ["Bernoulli", "Beta", "Dirichlet", "Exponential", "Gamma", "Normal", "Poisson"]
)
def test_natural_parameters(name):
    def natural(t, a, b):
        p = MAKERS[name](t.distributions, a, b)
        generic = (
            name not in ("Beta", "Dirichlet", "Poisson")
            and t.distributions.ExponentialFamily.entropy(p).detach()
        )
        return *p._natural_params, p._log_normalizer(*p._natural_params), generic

    compare(natural, *PARAMETERS)


@pytest.mark.parametrize("name", ["Gumbel", "LogNormal", "RelaxedBernoulli", "RelaxedOneHotCategorical"])
def test_bases_and_transforms(name):
    def rebuilt(t, a, b):
        p = MAKERS[name](t.distributions, a, b)
        kinds = [type(part).__name__ for part in (p.base_dist, *p.transforms)]
        twin, value = t.distributions.TransformedDistribution(p.base_dist, p.transforms), a / a.sum()
        return kinds, twin.log_prob(value), p.log_prob(value), list(p.expand((2, 3)).base_dist.batch_shape)

    compare(rebuilt, *PARAMETERS)


def test_the_relaxed_bases_are_where_pytorch_has_them():
    for module, name in (
        ("relaxed_bernoulli", "LogitRelaxedBernoulli"),
        ("relaxed_categorical", "ExpRelaxedCategorical"),
    ):
        assert getattr(importlib.import_module(f"braze.distributions.{module}"), name).has_rsample
