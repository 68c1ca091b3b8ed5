"""Kullback-Leibler divergences across families, and of transformed and low-rank distributions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import braze
from braze.distributions.continuous import EULER, Cauchy, Exponential, Gumbel, Laplace, Normal, Uniform
from braze.distributions.covariances import LowRankMultivariateNormal
from braze.distributions.derived import HalfNormal, Pareto
from braze.distributions.discrete import Bernoulli, Binomial, Poisson
from braze.distributions.distribution import Distribution
from braze.distributions.exp_family import ExponentialFamily
from braze.distributions.exponential_families import ContinuousBernoulli
from braze.distributions.gamma_family import Beta, Gamma, log_beta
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


@register_kl(Beta, Exponential)
@register_kl(Gamma, Exponential)
@register_kl(ContinuousBernoulli, Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Any:
    return q.rate * p.mean - q.rate.log() - p.entropy()


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> Any:
    ratio = q.alpha / p.alpha
    return braze.where(
        p.scale < q.scale, math.inf, q.alpha * (p.scale / q.scale).log() + ratio - ratio.log() - 1
    )


def _mean_log(low: Any, high: Any) -> Any:
    """Return the mean of the logarithm over an interval."""
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _to_gamma(p: Distribution, q: Gamma, expected_log: Any) -> Any:
    a = q.concentration
    return a.lgamma() - a * q.rate.log() + (1 - a) * expected_log + q.rate * p.mean - p.entropy()


def _to_gumbel(p: Distribution, q: Gumbel, log_transform: Any) -> Any:
    """`log_transform` is the logarithm of the mean of `exp(-x / q.scale)` under p."""
    return q.scale.log() + (p.mean - q.loc) / q.scale + (q.loc / q.scale + log_transform).exp() - p.entropy()


@register_kl(Uniform, Pareto)
def _uniform_to_pareto(p: Uniform, q: Pareto) -> Any:
    cross = (q.alpha + 1) * _mean_log(p.low, p.high) - q.alpha.log() - q.alpha * q.scale.log()
    return braze.where(p.low < q.scale, math.inf, cross - p.entropy())


@register_kl(Pareto, Exponential)
def _pareto_to_exponential(p: Pareto, q: Exponential) -> Any:
    return braze.where(p.alpha <= 1, math.inf, _to_exponential(p, q))


@register_kl(Pareto, Gamma)
def _pareto_to_gamma(p: Pareto, q: Gamma) -> Any:
    return braze.where(p.alpha <= 1, math.inf, _to_gamma(p, q, p.scale.log() + 1 / p.alpha))


@register_kl(Pareto, Normal)
def _pareto_to_normal(p: Pareto, q: Normal) -> Any:
    return braze.where(p.alpha <= 2, math.inf, _to_normal(p, q))


@register_kl(Beta, Gamma)
def _beta_to_gamma(p: Beta, q: Gamma) -> Any:
    return _to_gamma(p, q, p._dirichlet._expected_log()[..., 0])


@register_kl(Exponential, Gamma)
def _exponential_to_gamma(p: Exponential, q: Gamma) -> Any:
    return _to_gamma(p, q, -EULER - p.rate.log())


@register_kl(Uniform, Gamma)
def _uniform_to_gamma(p: Uniform, q: Gamma) -> Any:
    return braze.where(p.low < 0, math.inf, _to_gamma(p, q, _mean_log(p.low, p.high)))


@register_kl(Uniform, Exponential)
def _uniform_to_exponential(p: Uniform, q: Exponential) -> Any:
    return braze.where(p.low < 0, math.inf, _to_exponential(p, q))


@register_kl(Uniform, Beta)
def _uniform_to_beta(p: Uniform, q: Beta) -> Any:
    logs = (q.concentration1 - 1) * _mean_log(p.low, p.high) + (q.concentration0 - 1) * _mean_log(
        1 - p.high, 1 - p.low
    )
    cross = log_beta(q._dirichlet.concentration) - logs
    return braze.where((p.low < 0) | (p.high > 1), math.inf, cross - p.entropy())


@register_kl(Beta, Uniform)
def _beta_to_uniform(p: Beta, q: Uniform) -> Any:
    return braze.where((q.low > 0) | (q.high < 1), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Gumbel)
def _exponential_to_gumbel(p: Exponential, q: Gumbel) -> Any:
    return _to_gumbel(p, q, -(1 / (p.rate * q.scale)).log1p())


@register_kl(Gamma, Gumbel)
def _gamma_to_gumbel(p: Gamma, q: Gumbel) -> Any:
    return _to_gumbel(p, q, -p.concentration * (1 / (p.rate * q.scale)).log1p())


@register_kl(Normal, Gumbel)
def _normal_to_gumbel(p: Normal, q: Gumbel) -> Any:
    return _to_gumbel(p, q, (p.scale / q.scale) ** 2 / 2 - p.loc / q.scale)


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Any:
    return _to_gumbel(p, q, (1 + p.scale / q.scale).lgamma() - p.loc / q.scale)


@register_kl(Uniform, Gumbel)
def _uniform_to_gumbel(p: Uniform, q: Gumbel) -> Any:
    width = (p.high - p.low) / q.scale
    return _to_gumbel(p, q, (-(-width).expm1() / width).log() - p.low / q.scale)


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Any:
    gap = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = p.scale * math.sqrt(2) * ((-(gap**2)).exp() / math.sqrt(math.pi) + gap * gap.erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Any:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Any:
    return q.rate - p.probs * q.rate.log() - p.entropy()


def _infinite(p: Distribution, q: Distribution) -> Any:
    """Some of the mass of p lies outside the support of q, whatever their parameters."""
    model = next(iter(p._given_arguments().values()))
    return model.new_full(braze.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


for _pair in (
    *itertools.product((Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal), (Pareto,)),
    *itertools.product((Exponential, Gamma, Gumbel, Laplace, Normal, Pareto), (ContinuousBernoulli,)),
    *itertools.product((Exponential, Gamma, Gumbel, Laplace, Normal, Pareto), (Beta, Uniform)),
    *itertools.product((Gumbel, Laplace, Normal), (Exponential, Gamma)),
    *itertools.product((Poisson,), (Bernoulli, Binomial)),
):
    register_kl(*_pair)(_infinite)
