"""The continuous Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.discrete import _either
from braze.distributions.distribution import Shape
from braze.distributions.exp_family import ExponentialFamily
from braze.distributions.utils import (
    clamp_probs,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)


class ContinuousBernoulli(ExponentialFamily):
    """The closed forms cancel near a probability of one half, so Taylor series stand in between `lims`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        if probs is not None:
            # Probabilities are clamped first, so they are rejected only if `validate_args` is given.
            self._set_up(validate_args is not None, **_either(probs, logits))
            del self._validate_args
            probs = clamp_probs(self.probs)
        self._set_up(validate_args, **_either(probs, logits))

    @lazy_property
    def probs(self) -> Any:
        return clamp_probs(logits_to_probs(self.logits, is_binary=True))

    @lazy_property
    def logits(self) -> Any:
        return probs_to_logits(self.probs, is_binary=True)

    def _piecewise(self, exact: Callable[[Any, Any], Any], near_half: Any) -> Any:
        """`exact` takes probabilities and their logits, moved away from one half to keep gradients finite."""
        stable = (self.probs <= self._lims[0]) | (self.probs > self._lims[1])
        probs = self.probs.where(stable, self._lims[0])
        return braze.where(stable, exact(probs, probs.log() - (-probs).log1p()), near_half)

    @property
    def param_shape(self) -> Any:
        return self.batch_shape

    @property
    def mean(self) -> Any:
        offset = self.probs - 0.5
        series = 0.5 + (1 / 3 + 16 / 45 * offset**2) * offset
        return self._piecewise(lambda probs, logits: probs / (2 * probs - 1) - 1 / logits, series)

    @property
    def variance(self) -> Any:
        square = (self.probs - 0.5) ** 2
        series = 1 / 12 - (1 / 15 - 128 / 945 * square) * square
        return self._piecewise(
            lambda probs, logits: probs * (probs - 1) / (1 - 2 * probs) ** 2 + 1 / logits**2, series
        )

    @property
    def _natural_params(self) -> Any:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Any) -> Any:
        (logits,) = natural_params
        low, high = (math.log(limit / (1 - limit)) for limit in self._lims)
        stable = (logits <= low) | (logits > high)
        safe = logits.where(stable, low)
        return braze.where(
            stable, (safe.expm1() / safe).log(), logits / 2 + logits**2 / 24 - logits**4 / 2880
        )

    def _log_constant(self) -> Any:
        square = (self.probs - 0.5) ** 2
        series = math.log(2) + (4 / 3 + 104 / 45 * square) * square
        return self._piecewise(lambda probs, logits: (logits / (2 * probs - 1)).log(), series)

    def _log_density(self, value: Any) -> Any:
        """It is linear in the value, so at a mean it gives the expected log density."""
        return value * self.logits + (-self.probs).log1p() + self._log_constant()

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.icdf(self._noise(self.probs, sample_shape).uniform_())

    def log_prob(self, value: Tensor) -> Any:
        softplus = -braze.nn.functional.logsigmoid(-self.logits)
        return self._checked(value) * self.logits - softplus + self._log_constant()

    def cdf(self, value: Tensor) -> Any:
        value = self._checked(value)
        inside = self._piecewise(lambda _, logits: (logits * value).expm1() / logits.expm1(), value)
        return inside.masked_fill(value <= 0, 0.0).masked_fill(value >= 1, 1.0)

    def icdf(self, value: Tensor) -> Any:
        return self._piecewise(lambda _, logits: (value * logits.expm1()).log1p() / logits, value)

    def entropy(self) -> Any:
        return -braze.lerp((-self.probs).log1p(), self.probs.log(), self.mean) - self._log_constant()
