"""Kullback-Leibler divergences of transformed, low-rank and exponential-family distributions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import braze
from braze.distributions.continuous import Cauchy, Exponential, Gumbel, Laplace, Normal, Uniform
from braze.distributions.covariances import LowRankMultivariateNormal
from braze.distributions.derived import Pareto
from braze.distributions.distribution import Distribution
from braze.distributions.exponential_families import ContinuousBernoulli, ExponentialFamily
from braze.distributions.gamma_family import Beta, Gamma
from braze.distributions.joint import MultivariateNormal
from braze.distributions.kl import _multivariate_normals, _to_normal, kl_divergence, register_kl
from braze.distributions.transformed import TransformedDistribution


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Any:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("KL between transformed distributions needs equal transforms and events")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _one_family(p: ExponentialFamily, q: ExponentialFamily) -> Any:
    if type(p) is not type(q):
        raise NotImplementedError("KL between different exponential families is not implemented")
    return q._log_normalizer(*q._natural_params) - p._tangent(q._natural_params)


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Any:
    return ((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2).log() - (4 * p.scale * q.scale).log()


register_kl(MultivariateNormal, LowRankMultivariateNormal)(_multivariate_normals)
register_kl(ContinuousBernoulli, Normal)(_to_normal)


@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
def _from_low_rank(p: LowRankMultivariateNormal, q: LowRankMultivariateNormal | MultivariateNormal) -> Any:
    if p.event_shape != q.event_shape:
        raise ValueError(f"the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    if isinstance(q, LowRankMultivariateNormal):
        diagonal = (p.cov_diag * (1 / q.cov_diag - (q._correction**2).sum(-2))).sum(-1)
    else:
        diagonal = q._whitened(p.cov_diag.sqrt().diag_embed())
    squares = diagonal + q._whitened(p.cov_factor) + q._whitened((p.loc - q.loc).unsqueeze(-1))
    return q._log_volume() - p._log_volume() + (squares - p.event_shape[0]) / 2


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
def _continuous_bernoullis(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Any:
    return p._log_density(p.mean) - q._log_density(p.mean)


@register_kl(Beta, ContinuousBernoulli)
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Any:
    return -p.entropy() - q._log_density(p.mean)


@register_kl(Uniform, ContinuousBernoulli)
def _uniform_to_continuous_bernoulli(p: Uniform, q: ContinuousBernoulli) -> Any:
    return braze.where((p.low <= 0) | (p.high >= 1), math.inf, _to_continuous_bernoulli(p, q))


@register_kl(ContinuousBernoulli, Uniform)
def _continuous_bernoulli_to_uniform(p: ContinuousBernoulli, q: Uniform) -> Any:
    return braze.where((q.low >= 0) | (q.high <= 1), math.inf, q.entropy() - p.entropy())


@register_kl(ContinuousBernoulli, Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Any:
    return q.rate * p.mean - q.rate.log() - p.entropy()


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> Any:
    ratio = q.alpha / p.alpha
    return braze.where(
        p.scale < q.scale, math.inf, q.alpha * (p.scale / q.scale).log() + ratio - ratio.log() - 1
    )


@register_kl(Uniform, Pareto)
def _uniform_to_pareto(p: Uniform, q: Pareto) -> Any:
    expected_log = (p.high * p.high.log() - p.low * p.low.log()) / (p.high - p.low) - 1
    cross = (q.alpha + 1) * expected_log - q.alpha.log() - q.alpha * q.scale.log()
    return braze.where(p.low < q.scale, math.inf, cross - p.entropy())


@register_kl(Pareto, Exponential)
def _pareto_to_exponential(p: Pareto, q: Exponential) -> Any:
    return braze.where(p.alpha <= 1, math.inf, _to_exponential(p, q))


@register_kl(Pareto, Gamma)
def _pareto_to_gamma(p: Pareto, q: Gamma) -> Any:
    a, expected_log = q.concentration, p.scale.log() + 1 / p.alpha
    cross = a.lgamma() - a * q.rate.log() + (1 - a) * expected_log + q.rate * p.mean
    return braze.where(p.alpha <= 1, math.inf, cross - p.entropy())


@register_kl(Pareto, Normal)
def _pareto_to_normal(p: Pareto, q: Normal) -> Any:
    return braze.where(p.alpha <= 2, math.inf, _to_normal(p, q))


def _infinite(p: Distribution, q: Distribution) -> Any:
    """Some of the mass of p lies outside the support of q, whatever their parameters."""
    model = next(iter(p._parameters().values()))
    return model.new_full(braze.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


for _pair in (
    *itertools.product((Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal), (Pareto,)),
    *itertools.product((Exponential, Gamma, Gumbel, Laplace, Normal, Pareto), (ContinuousBernoulli,)),
    (Pareto, Beta),
    (Pareto, Uniform),
):
    register_kl(*_pair)(_infinite)
