"""The gamma distribution, and those sampled through it."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.exp_family import ExponentialFamily
from braze.ops.random.rejection import standard_gamma

# The series converges in this many terms for any likely sample of a concentration up to the limit.
SERIES_TERMS, SERIES_LIMIT = 160, 50
# The trapezoids that integrate a tail of a beta density: how many, from where, and how wide.
NODES, FIRST_NODE, NODE_STEP = 96, -3.25, 0.115


def _slope(concentration: Tensor, sample: Tensor) -> Any:
    """Return how a sample moves with the concentration while its quantile stays fixed."""
    a, x = concentration.double(), sample.double()
    # The series of the distribution function, differentiated by `a` and divided by the density.
    n = braze.arange(1, SERIES_TERMS + 1, device=a.device).view(-1, *[1] * a.ndim)
    series = ((n * x.log() + a.lgamma() - (a + n).lgamma()).exp() * ((a + n).digamma() - x.log())).sum(0)
    # Wilson and Hilferty: the cube root of x / a is nearly normal, with mean 1 - 1 / 9a and variance 1 / 9a.
    root = (x / a) ** (1 / 3)
    normal = root**2 * (1.5 - root / 2 + 1 / (6 * a))
    return braze.where(a <= SERIES_LIMIT, series, normal).to(sample.dtype)


def _share_slope(x: Tensor, alpha: Tensor, total: Tensor) -> Any:
    """Return how a beta sample moves with its own concentration at a fixed quantile, over `1 - x`."""
    share, a, b = x.double(), alpha.double(), total.double() - alpha.double()
    # Over the logit the density has one peak. Integrate the tail that falls away from it.
    start, rise = share.logit(), a - (a + b) * share
    scale = braze.where(rise > 0, -1, 1) / (rise.abs() + ((a + b) * share * (1 - share)).sqrt())
    nodes = FIRST_NODE + NODE_STEP * braze.arange(NODES, dtype=a.dtype, device=a.device).view(
        -1, *[1] * a.ndim
    )
    # Takahasi and Mori's change of variable, after which trapezoids converge fast.
    offset = scale * (nodes - (-nodes).exp()).exp()
    log_share = braze.nn.functional.logsigmoid(start + offset)
    density = ((a + b) * (log_share - share.log()) - b * offset).exp()
    terms = (log_share - a.digamma() + (a + b).digamma()) * density * offset * (1 + (-nodes).exp())
    return (NODE_STEP * share * terms.sum(0)).to(x.dtype)


def _standard_gamma(input: Tensor, generator: Any = None) -> Any:
    sample = standard_gamma(input, generator)
    sample = sample.clamp(min=braze.finfo(sample.dtype).tiny)
    if not (modes.grad_enabled and input.requires_grad):
        return sample
    fixed = input.detach()
    return sample + (input - fixed) * _slope(fixed, sample)


def _sample_dirichlet(input: Tensor, generator: Any = None) -> Any:
    fixed, limits = input.detach(), braze.finfo(input.dtype)
    # In float64, or small concentrations would often underflow in every component.
    parts = _standard_gamma(fixed.double(), generator)
    shares = (parts / parts.sum(-1, keepdim=True)).to(input.dtype).clamp(limits.tiny, 1 - limits.eps / 2)
    if not (modes.grad_enabled and input.requires_grad):
        return shares
    # Jankowiak and Obermeyer (2018): a share moves as its marginal does, and the rest make room.
    moves = (input - fixed) * _share_slope(shares, fixed, fixed.double().sum(-1, keepdim=True))
    return shares + (moves - shares * moves.sum(-1, keepdim=True))


def log_beta(concentration: Tensor) -> Any:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Gamma(ExponentialFamily):
    _mean_carrier_measure = 0
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Any:
        return self.concentration / self.rate

    @property
    def mode(self) -> Any:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Any:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return _standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate

    def log_prob(self, value: Tensor) -> Any:
        a = self.concentration
        value = self._checked(braze.as_tensor(value).to(self.rate.device, self.rate.dtype))
        return a * self.rate.log() + braze.xlogy(a - 1, value) - self.rate * value - a.lgamma()

    def cdf(self, value: Tensor) -> Any:
        return braze.special.gammainc(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Any:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()

    @property
    def _natural_params(self) -> Any:
        return self.concentration - 1, -self.rate

    def _log_normalizer(self, *natural_params: Any) -> Any:
        power, slope = natural_params
        return (power + 1).lgamma() - (power + 1) * (-slope).log()


class Chi2(Gamma):
    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Any:
        return self.concentration * 2


class Dirichlet(ExponentialFamily):
    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration must have at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Any:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Any:
        excess = (self.concentration - 1).clamp(min=0)
        first = braze.arange(self.event_shape[0], device=excess.device) == 0
        corner = (self.concentration < 1).all(-1, keepdim=True)
        return braze.where(corner, first.to(excess.dtype), excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return _sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        return braze.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - log_beta(
            self.concentration
        )

    def _expected_log(self) -> Any:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def entropy(self) -> Any:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._expected_log()).sum(-1)

    @property
    def _natural_params(self) -> Any:
        return (self.concentration,)

    def _log_normalizer(self, *natural_params: Any) -> Any:
        return log_beta(natural_params[0])


class Beta(ExponentialFamily):
    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, concentration1=concentration1, concentration0=concentration0)
        self._dirichlet = Dirichlet(braze.stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Any:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Any:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Any:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Any:
        return self._dirichlet.log_prob(braze.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Any:
        return self._dirichlet.entropy()

    @property
    def _natural_params(self) -> Any:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, *natural_params: Any) -> Any:
        return log_beta(braze.stack(natural_params, -1))


class StudentT(Distribution):
    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Any:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Any:
        return self.loc

    @property
    def variance(self) -> Any:
        finite = self.scale**2 * self.df / (self.df - 2)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        normal = self._noise(self.df, sample_shape).normal_()
        squares = 2 * _standard_gamma((self.df / 2).expand(normal.shape))
        return self.loc + self.scale * normal * (squares / self.df).rsqrt()

    def _log_normaliser(self) -> Any:
        ratio = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (math.pi * self.df).log() / 2 + ratio

    def log_prob(self, value: Tensor) -> Any:
        distance = (self._checked(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (distance**2 / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Any:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normaliser()
