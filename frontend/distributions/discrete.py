"""Distributions over counts and categories."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.exp_family import ExponentialFamily
from braze.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from braze.ir import Value
from braze.ops.arithmetic import div
from braze.ops.reductions import sum_
from braze.ops.scatter import gather


def _either(probs: Any, logits: Any) -> dict[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError("Either `probs` or `logits` must be specified, but not both.")
    return {"probs": probs} if logits is None else {"logits": logits}


def _listed(values: Tensor, distribution: Distribution, expand: bool) -> Any:
    """Shape the values of a support, given along their first dimension, to broadcast over a batch."""
    batch, event = distribution.batch_shape, distribution.event_shape
    values = values.view((-1, *[1] * len(batch), *event))
    return values.expand((-1, *batch, *event)) if expand else values


def _log_factorial(value: Tensor) -> Any:
    return (value + 1).lgamma()


class _Trials(Distribution):
    """Built on trials that succeed or fail."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, **_either(probs, logits))

    @lazy_property
    def probs(self) -> Any:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Any:
        return probs_to_logits(self.probs, is_binary=True)

    def _log_chance(self, successes: Any, failures: Any) -> Any:
        log_sigmoid = braze.nn.functional.logsigmoid
        return successes * log_sigmoid(self.logits) + failures * log_sigmoid(-self.logits)


class Bernoulli(_Trials, ExponentialFamily):
    _mean_carrier_measure = 0
    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Any:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Any:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Any:
        return braze.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        return self._log_chance(self._checked(value), 1 - value)

    def entropy(self) -> Any:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Any:
        return _listed(self.probs.new_tensor([0, 1]), self, expand)

    @property
    def _natural_params(self) -> Any:
        return (self.probs.logit(),)

    def _log_normalizer(self, *natural_params: Any) -> Any:
        return natural_params[0].exp().log1p()


class Geometric(_Trials):
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Any:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Any:
        return braze.zeros_like(self.probs)

    @property
    def variance(self) -> Any:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Any:
        uniform = self._noise(self.probs, sample_shape).uniform_(braze.finfo(self.probs.dtype).tiny, 1)
        return (uniform.log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Any:
        return braze.special.xlog1py(self._checked(value), -self.probs) + self.probs.log()

    def entropy(self) -> Any:
        return -self._log_chance(1, self.mean)


class Binomial(_Trials):
    arg_constraints = {"total_count": constraints.nonnegative_integer} | _Trials.arg_constraints
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        chance = _either(probs, logits)
        if isinstance(total_count, Tensor):
            total_count = total_count.to(braze.as_tensor(*chance.values()).dtype)
        self._set_up(validate_args, total_count=total_count, **chance)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Any:
        return self.total_count * self.probs

    @property
    def mode(self) -> Any:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Any:
        probs = self.probs.expand(self._extended_shape(sample_shape))
        return braze.binomial(self.total_count, probs)

    def log_prob(self, value: Tensor) -> Any:
        failures = self.total_count - self._checked(value)
        ways = _log_factorial(self.total_count) - _log_factorial(value) - _log_factorial(failures)
        return ways + self._log_chance(value, failures)

    def entropy(self) -> Any:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Any:
        count = int(self.total_count.max())
        if self.total_count.min() != count:
            raise NotImplementedError(
                "Binomial: the support can be listed only if all total counts are equal"
            )
        return _listed(
            braze.arange(count + 1, dtype=self.probs.dtype, device=self.probs.device), self, expand
        )


class Poisson(ExponentialFamily):
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._set_up(validate_args, rate=rate)

    @property
    def mean(self) -> Any:
        return self.rate

    @property
    def mode(self) -> Any:
        return self.rate.floor()

    @property
    def _natural_params(self) -> Any:
        return (self.rate.log(),)

    def _log_normalizer(self, *natural_params: Any) -> Any:
        return natural_params[0].exp()

    @property
    def variance(self) -> Any:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Any:
        return braze.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        return braze.xlogy(self._checked(value), self.rate) - self.rate - _log_factorial(value)


@composite(name="div", keeps_layout=True)
def _normalized(weights: Value) -> Value:
    return div(weights, sum_(weights, -1, True))


@composite(name="gather")
def _chosen(logits: Value, index: Value) -> Value:
    shape = ir.broadcast_shapes(index.shape, logits.shape[:-1])
    return gather(logits.expand((*shape, logits.shape[-1])), -1, index.expand(shape).unsqueeze(-1)).squeeze(
        -1
    )


class _Categories(Distribution):
    """Built on choices among the categories along the last dimension."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    counts_each = False

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        (given,) = _either(probs, logits).values()
        if not given.ndim:
            raise ValueError(f"{type(self).__name__}: probs or logits must have at least one dimension")
        if logits is None:
            self.probs = _normalized(probs)
        else:
            self.logits = logits.log_softmax(-1)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], given.shape[-1:] if self.counts_each else (), validate_args)

    @lazy_property
    def probs(self) -> Any:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Any:
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> Any:
        return self.probs.shape

    def _choices(self, shape: Shape) -> Any:
        rows = self.probs.detach().reshape(-1, self._num_events)
        return braze.multinomial(rows, math.prod(shape), True).T.reshape((*shape, *self.batch_shape))

    def _one_hot(self, choices: Tensor) -> Any:
        return (choices.unsqueeze(-1) == braze.arange(self._num_events, device=choices.device)).to(
            self.probs.dtype
        )

    def _weighted_logits(self, weights: Tensor) -> Any:
        # A category of no weight adds nothing, even if its logit is minus infinity.
        impossible = (weights == 0) & (self.logits == -math.inf)
        return (braze.where(impossible, 0.0, self.logits) * weights).sum(-1)

    def entropy(self) -> Any:
        return -self._weighted_logits(self.probs)


class Categorical(_Categories):
    has_enumerate_support = True

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Any:
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Any:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Any:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Any:
        return self._choices(sample_shape)

    def log_prob(self, value: Tensor) -> Any:
        return _chosen(self.logits, self._checked(value).long())

    def enumerate_support(self, expand: bool = True) -> Any:
        return _listed(braze.arange(self._num_events, device=self.probs.device), self, expand)


class OneHotCategorical(_Categories):
    support = constraints.one_hot
    counts_each = has_enumerate_support = True

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Any:
        return self._one_hot(self.probs.argmax(-1)).long()

    @property
    def variance(self) -> Any:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Any:
        return self._one_hot(self._choices(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        return self._weighted_logits(self._checked(value))

    def enumerate_support(self, expand: bool = True) -> Any:
        return _listed(self._one_hot(braze.arange(self._num_events, device=self.probs.device)), self, expand)


class Multinomial(_Categories):
    counts_each = True

    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one integer")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Any:
        return self.total_count * self.probs

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Any:
        choices = self._choices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = choices.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, choices, braze.ones_like(choices)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Any:
        ways = _log_factorial(self._checked(value).sum(-1)) - _log_factorial(value).sum(-1)
        return ways + self._weighted_logits(value)

    def entropy(self) -> Any:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        expected = (each.log_prob(counts).exp() * _log_factorial(counts)).sum((0, -1))
        return self.total_count * super().entropy() - math.lgamma(self.total_count + 1) + expected
