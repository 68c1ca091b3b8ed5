"""Stand-ins for discrete distributions, whose samples have gradients."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.discrete import Bernoulli, Categorical, OneHotCategorical
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.transforms import SigmoidTransform
from braze.distributions.utils import clamp_probs


class OneHotCategoricalStraightThrough(OneHotCategorical):
    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class _Concrete(Distribution):
    """The Concrete distribution of Maddison, Mnih and Teh (2017)."""

    has_rsample = True
    temperature: Tensor
    _discrete: Any

    @property
    def probs(self) -> Any:
        return self._discrete.probs

    @property
    def logits(self) -> Any:
        return self._discrete.logits

    def expand(self, batch_shape: Shape) -> Any:
        twin: Any = type(self)
        logits = self.logits.expand((*batch_shape, *self.event_shape))
        return twin(self.temperature, logits=logits, validate_args=self._validate_args)

    def _uniforms(self, sample_shape: Shape) -> Any:
        return clamp_probs(self._noise(self.logits, sample_shape).uniform_())


class RelaxedBernoulli(_Concrete):
    support = constraints.unit_interval

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = braze.as_tensor(temperature)
        self._discrete = Bernoulli(probs, logits, validate_args)
        super().__init__(self._discrete.batch_shape, (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return SigmoidTransform()((self._uniforms(sample_shape).logit() + self.logits) / self.temperature)

    def log_prob(self, value: Tensor) -> Any:
        squash = SigmoidTransform()
        free = squash.inv(self._checked(value))
        excess = self.logits - free * self.temperature
        density = self.temperature.log() + squash.log_abs_det_jacobian(excess, value)
        return density - squash.log_abs_det_jacobian(free, value)


class RelaxedOneHotCategorical(_Concrete):
    support = constraints.simplex

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = braze.as_tensor(temperature)
        self._discrete = Categorical(probs, logits, validate_args)
        super().__init__(self._discrete.batch_shape, self.logits.shape[-1:], validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return ((self.logits - (-self._uniforms(sample_shape).log()).log()) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Any:
        logs, count = self._checked(value).log(), self.event_shape[0]
        scale = braze.full_like(self.temperature, count).lgamma() + (count - 1) * self.temperature.log()
        return scale + ((self.logits - logs * self.temperature).log_softmax(-1) - logs).sum(-1)
