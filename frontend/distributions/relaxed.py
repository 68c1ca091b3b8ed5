"""Stand-ins for discrete distributions, whose samples have gradients."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.discrete import Bernoulli, Categorical, OneHotCategorical
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.transforms import ExpTransform, SigmoidTransform, TransformedDistribution
from braze.distributions.utils import clamp_probs, lazy_property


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

    @property
    def param_shape(self) -> Any:
        return self.logits.shape

    def _as(self, kind: type[_Concrete]) -> Any:
        """Return the distribution of another kind on the same parameters."""
        twin = object.__new__(kind)
        vars(twin).update(vars(self))
        return twin

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        twin: Any = type(self)
        logits = self.logits.expand((*batch_shape, *self.event_shape))
        made = twin(self.temperature, logits=logits, validate_args=self._validate_args)
        if _instance is not None:
            vars(_instance).update(vars(made) | vars(_instance))
        return made if _instance is None else _instance

    def _uniforms(self, sample_shape: Shape) -> Any:
        return clamp_probs(self._noise(self.logits, sample_shape).uniform_())


class _Binary(_Concrete):
    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = braze.as_tensor(temperature)
        self._discrete = Bernoulli(probs, logits, validate_args)
        Distribution.__init__(self, self._discrete.batch_shape, (), validate_args)


class LogitRelaxedBernoulli(_Binary):
    support = constraints.real

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return (self._uniforms(sample_shape).logit() + self.logits) / self.temperature

    def log_prob(self, value: Tensor) -> Any:
        excess = self.logits - self._checked(value) * self.temperature
        return self.temperature.log() + SigmoidTransform().log_abs_det_jacobian(excess, value)


class RelaxedBernoulli(_Binary, TransformedDistribution):
    support = constraints.unit_interval
    base_dist: Any = property(lambda self: self._as(LogitRelaxedBernoulli))
    transforms = lazy_property(lambda self: [SigmoidTransform()])


class _OneHot(_Concrete):
    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = braze.as_tensor(temperature)
        self._discrete = Categorical(probs, logits, validate_args)
        Distribution.__init__(self, self._discrete.batch_shape, self.logits.shape[-1:], validate_args)


class ExpRelaxedCategorical(_OneHot):
    """Its samples are the logarithms of points of the simplex."""

    support = constraints.real_vector

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return ((self.logits - (-self._uniforms(sample_shape).log()).log()) / self.temperature).log_softmax(
            -1
        )

    def log_prob(self, value: Tensor) -> Any:
        count = self.event_shape[0]
        scale = braze.full_like(self.temperature, count).lgamma() + (count - 1) * self.temperature.log()
        return scale + (self.logits - self._checked(value) * self.temperature).log_softmax(-1).sum(-1)


class RelaxedOneHotCategorical(_OneHot, TransformedDistribution):
    support = constraints.simplex
    base_dist: Any = property(lambda self: self._as(ExpRelaxedCategorical))
    transforms = lazy_property(lambda self: [ExpTransform()])
