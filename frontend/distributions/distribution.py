"""The base of all distributions: shapes, validation and defaults."""

from __future__ import annotations

import copy
import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor
from braze.distributions.constraints import Constraint, is_dependent
from braze.distributions.utils import broadcast_all
from braze.distributions.utils import lazy_property as lazy_property

Shape = Sequence[int]


def _all(truths: Tensor) -> Tensor:
    return truths if truths.numel() == 1 else truths.all()


class of_base(property):
    """A parameter that only `base_dist` holds, since libraries replace it there."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__init__(operator.attrgetter(f"base_dist.{name}"))


class Distribution:
    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = True

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args takes True or False, not {value!r}")
        Distribution._validate_args = value

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_arguments()
        super().__init__()  # A distribution may also be a module.

    def _validate_arguments(self) -> None:
        if not (parameters := self._given_arguments()):
            return
        # One read for all parameters, since each read runs a plan.
        checks = {name: _all(self.arg_constraints[name].check(value)) for name, value in parameters.items()}
        if not functools.reduce(operator.and_, checks.values()):
            name = next(name for name, passed in checks.items() if not passed)
            raise ValueError(
                f"Expected parameter {name} of distribution {type(self).__name__} to satisfy the constraint "
                f"{self.arg_constraints[name]}, but found invalid values:\n{parameters[name]}"
            )

    def _set_up(self, validate_args: bool | None, **parameters: Any) -> None:
        """Initialise a distribution over numbers from parameters that broadcast together."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _given_arguments(self) -> dict[str, Tensor]:
        checkable = (name for name, rule in self.arg_constraints.items() if not is_dependent(rule))
        return {
            name: getattr(self, name)
            for name in checkable
            if name in vars(self) or isinstance(getattr(type(self), name, None), of_base)
        }

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """Return the object that the `expand` of a subclass `cls` should fill."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(
                f"{type(self).__name__} has its own __init__, so it needs its own expand"
            )
        return self.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        """A subclass may pass the result, with its own attributes already set."""
        twin = copy.copy(self) if _instance is None else _instance
        done = () if _instance is None else set(vars(twin))
        for name, value in vars(self).items():
            if name in done:
                continue
            if isinstance(value, Tensor):
                value = value.expand((*batch_shape, *value.shape[len(self._batch_shape) :]))
            elif isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value.batch_shape[len(self._batch_shape) :]))
            vars(twin)[name] = value
        twin._batch_shape = Size(batch_shape)
        return twin

    def _validate_sample(self, value: Any) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"the value must be a tensor, not {type(value).__name__}")
        expected = self._extended_shape()
        fits = all(a == b or 1 in (a, b) for a, b in zip(reversed(value.shape), reversed(expected)))
        if not fits or value.shape[value.ndim - len(self._event_shape) :] != self._event_shape:
            raise ValueError(
                f"a value of shape {list(value.shape)} does not fit batch shape {list(self._batch_shape)} "
                f"and event shape {list(self._event_shape)}"
            )
        if isinstance(support := self.support, Constraint) and not _all(support.check(value)):
            raise ValueError(
                f"Expected the value to be within the support ({support}) of the distribution "
                f"{type(self).__name__}, but found invalid values:\n{value}"
            )

    def _checked(self, value: Any) -> Any:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _noise(self, model: Tensor, sample_shape: Shape) -> Any:
        """Return an empty tensor of a sample's shape, for a random fill."""
        return braze.empty(self._extended_shape(sample_shape), dtype=model.dtype, device=model.device)

    def _missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")

    def sample(self, sample_shape: Shape = ()) -> Any:
        with no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Any:
        warnings.warn("`sample_n(n)` is deprecated: use `sample((n,))`", FutureWarning, stacklevel=2)
        return self.sample(Size((n,)))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        raise self._missing("rsample")

    def log_prob(self, value: Tensor) -> Any:
        raise self._missing("log_prob")

    def cdf(self, value: Tensor) -> Any:
        raise self._missing("cdf")

    def icdf(self, value: Tensor) -> Any:
        raise self._missing("icdf")

    def entropy(self) -> Any:
        raise self._missing("entropy")

    def enumerate_support(self, expand: bool = True) -> Any:
        raise self._missing("enumerate_support")

    def perplexity(self) -> Any:
        return self.entropy().exp()

    @property
    def mean(self) -> Any:
        raise self._missing("mean")

    @property
    def mode(self) -> Any:
        raise self._missing("mode")

    @property
    def variance(self) -> Any:
        raise self._missing("variance")

    @property
    def stddev(self) -> Any:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        shown = [f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in self._given_arguments().items()]
        return f"{type(self).__name__}({', '.join(shown)})"
