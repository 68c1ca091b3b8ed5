"""Distributions over numbers whose samples are a function of simple noise."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Distribution, Shape, of_base
from braze.distributions.exp_family import ExponentialFamily
from braze.distributions.transforms import AffineTransform, ExpTransform, TransformedDistribution
from braze.distributions.utils import HALF_LOG_TAU, lazy_property

EULER = 0.5772156649015329


class _LocationScale(Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support: Any = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, loc=loc, scale=scale)

    def _standardised(self, value: Tensor) -> Any:
        return (self._checked(value) - self.loc) / self.scale

    @property
    def mean(self) -> Any:
        return self.loc

    @property
    def mode(self) -> Any:
        return self.loc


class Normal(_LocationScale, ExponentialFamily):
    _mean_carrier_measure = 0

    @property
    def stddev(self) -> Any:
        return self.scale

    @property
    def variance(self) -> Any:
        return self.scale**2

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.loc + self._noise(self.loc, sample_shape).normal_() * self.scale

    def log_prob(self, value: Tensor) -> Any:
        return -0.5 * self._standardised(value) ** 2 - self.scale.log() - HALF_LOG_TAU

    def cdf(self, value: Tensor) -> Any:
        return 0.5 * (1 + (self._standardised(value) / math.sqrt(2)).erf())

    def icdf(self, value: Tensor) -> Any:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Any:
        return 0.5 + HALF_LOG_TAU + self.scale.log()

    @property
    def _natural_params(self) -> Any:
        return self.loc / self.variance, -0.5 / self.variance

    def _log_normalizer(self, *natural_params: Any) -> Any:
        linear, quadratic = natural_params
        return (-math.pi / quadratic).log() / 2 - linear**2 / (4 * quadratic)


class LogNormal(TransformedDistribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.positive
    has_rsample = True
    loc, scale = of_base(), of_base()

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args=False), ExpTransform(), validate_args)

    # Older pickles hold only the parameters.
    @lazy_property
    def base_dist(self) -> Normal:
        if "loc" not in vars(self):
            raise AttributeError("base_dist")
        return Normal(vars(self)["loc"], vars(self)["scale"], validate_args=False)

    @lazy_property
    def transforms(self) -> Any:
        return [ExpTransform()]

    @property
    def mean(self) -> Any:
        return (self.loc + self.scale**2 / 2).exp()

    @property
    def mode(self) -> Any:
        return (self.loc - self.scale**2).exp()

    @property
    def variance(self) -> Any:
        return (self.scale**2).expm1() * self.mean**2

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Any:
        return self.base_dist.log_prob(self._checked(value).log()) - value.log()

    def cdf(self, value: Tensor) -> Any:
        return self.base_dist.cdf(self._checked(value).log())

    def icdf(self, value: Tensor) -> Any:
        return self.base_dist.icdf(value).exp()

    def entropy(self) -> Any:
        return self.base_dist.entropy() + self.loc


class Laplace(_LocationScale):
    @property
    def variance(self) -> Any:
        return 2 * self.scale**2

    def _at(self, signed: Tensor) -> Any:
        return self.loc - self.scale * signed.sign() * (-signed.abs()).log1p()

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self._at(self._noise(self.loc, sample_shape).uniform_(braze.finfo(self.loc.dtype).eps - 1, 1))

    def log_prob(self, value: Tensor) -> Any:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Any:
        distance = self._standardised(value)
        return 0.5 - 0.5 * distance.sign() * (-distance.abs()).expm1()

    def icdf(self, value: Tensor) -> Any:
        return self._at(2 * value - 1)

    def entropy(self) -> Any:
        return 1 + (2 * self.scale).log()


class Cauchy(_LocationScale):
    @property
    def mean(self) -> Any:
        return braze.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Any:
        return braze.full_like(self.loc, math.inf)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.loc + self._noise(self.loc, sample_shape).cauchy_() * self.scale

    def log_prob(self, value: Tensor) -> Any:
        return -(math.pi * self.scale).log() - (self._standardised(value) ** 2).log1p()

    def cdf(self, value: Tensor) -> Any:
        return self._standardised(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Any:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Any:
        return (4 * math.pi * self.scale).log()


class Gumbel(_LocationScale, TransformedDistribution):
    """It has closed forms of its own, so its base and transforms are made only if a program asks."""

    sample = Distribution.sample

    @property
    def base_dist(self) -> Uniform:  # type: ignore[override]
        limits = braze.finfo(self.loc.dtype)
        return Uniform(braze.full_like(self.loc, limits.tiny), 1 - limits.eps, False)

    @property
    def transforms(self) -> Any:  # type: ignore[override]
        log = ExpTransform().inv
        return [
            log,
            AffineTransform(0, -braze.ones_like(self.scale)),
            log,
            AffineTransform(self.loc, -self.scale),
        ]

    @property
    def mean(self) -> Any:
        return self.loc + self.scale * EULER

    @property
    def variance(self) -> Any:
        return (math.pi * self.scale) ** 2 / 6

    def rsample(self, sample_shape: Shape = ()) -> Any:
        limits = braze.finfo(self.loc.dtype)
        return self.icdf(limits.tiny + self._noise(self.loc, sample_shape).uniform_() * (1 - limits.eps))

    def log_prob(self, value: Tensor) -> Any:
        distance = self._standardised(value)
        return -distance - (-distance).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Any:
        return (-(-self._standardised(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Any:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Any:
        return self.scale.log() + (1 + EULER)


class Uniform(Distribution):
    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Any:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Any:
        return self.high * math.nan

    @property
    def variance(self) -> Any:
        return (self.high - self.low) ** 2 / 12

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.icdf(self._noise(self.low, sample_shape).uniform_())

    def log_prob(self, value: Tensor) -> Any:
        inside = (self.low <= self._checked(value)) & (self.high > value)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Any:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Any:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Any:
        return (self.high - self.low).log()


class Exponential(ExponentialFamily):
    _mean_carrier_measure = 0
    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, rate=rate)

    @property
    def mean(self) -> Any:
        return 1 / self.rate

    @property
    def mode(self) -> Any:
        return braze.zeros_like(self.rate)

    @property
    def variance(self) -> Any:
        return self.rate**-2

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self._noise(self.rate, sample_shape).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Any:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Any:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Any:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Any:
        return 1 - self.rate.log()

    @property
    def _natural_params(self) -> Any:
        return (-self.rate,)

    def _log_normalizer(self, *natural_params: Any) -> Any:
        return -(-natural_params[0]).log()
