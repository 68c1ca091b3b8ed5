"""Distributions over ratios, overdispersed counts, tails and angles."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.discrete import _either, _Trials
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.gamma_family import Gamma


class FisherSnedecor(Distribution):
    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Any:
        df2 = self.df2.masked_fill(self.df2 <= 2, math.nan)
        return df2 / (df2 - 2)

    @property
    def mode(self) -> Any:
        return ((self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2)).masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Any:
        df2 = self.df2.masked_fill(self.df2 <= 4, math.nan)
        return 2 * df2**2 * (self.df1 + df2 - 2) / (self.df1 * (df2 - 2) ** 2 * (df2 - 4))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        above, below = (Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2))
        tiny = braze.finfo(above.dtype).tiny
        return (above / below.clamp(min=tiny)).clamp(min=tiny)

    def log_prob(self, value: Tensor) -> Any:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        shape = (a - 1) * self._checked(value).log() - (a + b) * (ratio * value).log1p()
        return shape + a * ratio.log() + (a + b).lgamma() - a.lgamma() - b.lgamma()


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self, total_count: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        chance = _either(probs, logits)
        if isinstance(total_count, Tensor) and isinstance(given := next(iter(chance.values())), Tensor):
            total_count = total_count.to(given.dtype)
        self._set_up(validate_args, total_count=total_count, **chance)

    @property
    def param_shape(self) -> Any:
        return self.batch_shape

    @property
    def mean(self) -> Any:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Any:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Any:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Shape = ()) -> Any:
        with no_grad():
            return braze.poisson(Gamma(self.total_count, (-self.logits).exp(), False).sample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        trials = self.total_count + self._checked(value)
        ways = trials.lgamma() - (value + 1.0).lgamma() - self.total_count.lgamma()
        return ways.masked_fill(trials == 0, 0.0) + self._log_chance(value, self.total_count)


class GeneralizedPareto(Distribution):
    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(self, loc: Any, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, loc=loc, scale=scale, concentration=concentration)

    @property
    def support(self) -> Any:
        end = braze.where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Any:
        exists = self.concentration < 1
        return braze.where(
            exists, self.loc + self.scale / (1 - self.concentration.where(exists, 0.0)), math.nan
        )

    @property
    def mode(self) -> Any:
        return self.loc

    @property
    def variance(self) -> Any:
        exists = self.concentration < 0.5
        safe = self.concentration.where(exists, 0.0)
        return braze.where(exists, self.scale**2 / ((1 - safe) ** 2 * (1 - 2 * safe)), math.nan)

    def _regime(self) -> tuple[Any, Any]:
        """Return where the tail is exponential, and a concentration that is safe to divide by."""
        exponential = self.concentration.abs() <= 1e-8
        return exponential, self.concentration.masked_fill(exponential, 1.0)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.icdf(self._noise(self.loc, sample_shape).uniform_())

    def log_prob(self, value: Tensor) -> Any:
        distance = (self._checked(value) - self.loc) / self.scale
        exponential, safe = self._regime()
        power = 1 / safe + 1
        decay = braze.where(power == 0, power, power * (safe * distance).log1p())
        return -self.scale.log() - braze.where(exponential, distance, decay)

    def log_survival_function(self, value: Tensor) -> Any:
        distance = (self._checked(value) - self.loc) / self.scale
        exponential, safe = self._regime()
        return -braze.where(exponential, distance, (safe * distance).log1p() / safe)

    def log_cdf(self, value: Tensor) -> Any:
        return self.cdf(value).log()

    def cdf(self, value: Tensor) -> Any:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Any:
        exponential, safe = self._regime()
        hazard = -(-value).log1p()
        return self.loc + self.scale * braze.where(exponential, hazard, (safe * hazard).expm1() / safe)

    def entropy(self) -> Any:
        return self.scale.log() + self.concentration + 1


class VonMises(Distribution):
    """A distribution over angles. Its mean and variance are the circular ones."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Any:
        return self.loc

    @property
    def mode(self) -> Any:
        return self.loc

    @property
    def variance(self) -> Any:
        return 1 - braze.special.i1e(self.concentration) / braze.special.i0e(self.concentration)

    def log_prob(self, value: Tensor) -> Any:
        closeness = (self._checked(value) - self.loc).cos() - 1
        return self.concentration * closeness - (math.tau * braze.special.i0e(self.concentration)).log()

    def sample(self, sample_shape: Shape = ()) -> Any:
        """Use the rejection method of Best and Fisher (1979), in float64 for small concentrations."""
        kappa = self.concentration.detach().double()
        tau = 1 + (1 + 4 * kappa**2).sqrt()
        rho = (tau - (2 * tau).sqrt()) / (2 * kappa)
        envelope = braze.where(kappa < 1e-5, 1 / kappa + kappa, (1 + rho**2) / (2 * rho))
        angle = self._noise(kappa, sample_shape).fill_(math.nan)
        # No proposal is ever accepted for these.
        hopeless = ~envelope.isfinite()
        while not (hopeless | ~angle.isnan()).all():
            position, height, side = self._noise(kappa, (3, *sample_shape)).uniform_()
            proposal = (math.pi * position).cos()
            cosine = (1 + envelope * proposal) / (envelope + proposal)
            gap = kappa * (envelope - cosine)
            accepted = (gap * (2 - gap) > height) | ((gap / height).log() + 1 >= gap)
            angle = braze.where(accepted, (side - 0.5).sign() * cosine.clamp(-1, 1).acos(), angle)
        return ((angle + math.pi + self.loc.detach()) % math.tau - math.pi).to(self.loc.dtype)
