"""Kullback-Leibler divergences that have a closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions.continuous import Exponential, Gumbel, Laplace, LogNormal, Normal, Uniform
from braze.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    OneHotCategorical,
    Poisson,
)
from braze.distributions.distribution import Distribution
from braze.distributions.gamma_family import Beta, Dirichlet, Gamma, log_beta
from braze.distributions.joint import Independent, MultivariateNormal
from braze.distributions.utils import HALF_LOG_TAU, sum_events

Rule = Callable[[Any, Any], Any]
_rules: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _rules[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Any:
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if rule := _rules.get((first, second)):
                return rule(p, q)
    raise NotImplementedError(f"No KL(p || q) is implemented for {type(p).__name__} and {type(q).__name__}")


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Any:
    """Return `p * log_ratio`, which is zero where p is, and otherwise infinite where q is zero."""
    finite = p * braze.where((p == 0) | (q == 0), 0.0, log_ratio)
    return braze.where((q == 0) & (p != 0), math.inf, finite)


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normals(p: Normal, q: Normal) -> Any:
    ratio = (p.scale / q.scale) ** 2
    return (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log()) / 2


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Any:
    if p.event_shape != q.event_shape:
        raise ValueError(f"the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    squares = q._whitened(p.scale_tril) + q._whitened((p.loc - q.loc).unsqueeze(-1))
    return q._log_volume() - p._log_volume() + (squares - p.event_shape[0]) / 2


@register_kl(Uniform, Normal)
@register_kl(Laplace, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Beta, Normal)
@register_kl(Gumbel, Normal)
def _to_normal(p: Distribution, q: Normal) -> Any:
    return (
        (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance) + q.scale.log() + HALF_LOG_TAU - p.entropy()
    )


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Any:
    return braze.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Any:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale - (p.scale / q.scale).log() - 1


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Any:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Any:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Any:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._expected_log()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Any:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: Bernoulli | Binomial, q: Bernoulli | Binomial) -> Any:
    successes = _terms(p.probs, q.probs, p._log_chance(1, 0) - q._log_chance(1, 0))
    return successes + _terms(1 - p.probs, 1 - q.probs, p._log_chance(0, 1) - q._log_chance(0, 1))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Any:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("KL between Binomials is not implemented where q has more trials than p")
    return braze.where(p.total_count > q.total_count, math.inf, p.total_count * _one_trial(p, q))


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Any:
    return -p.entropy() - q._log_chance(1, p.mean)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Any:
    return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Any:
    return p.rate * (p.rate.log() - q.rate.log()) - p.rate + q.rate


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("KL between Independents needs equal numbers of reinterpreted dimensions")
    return sum_events(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
