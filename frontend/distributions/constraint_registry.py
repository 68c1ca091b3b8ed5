"""Find a transform from unconstrained numbers onto a constrained set."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints, transforms
from braze.distributions.constraints import Constraint


class ConstraintRegistry:
    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], Any]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Any] | None = None) -> Any:
        """Use the factory for all constraints of a class. Without a factory, this is a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register takes a Constraint or a subclass of it, not {constraint}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Any:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__}")
        return self._registry[type(constraint)](constraint)


def _beyond(bound: Any, direction: int) -> Any:
    return transforms.ComposeTransform(
        [transforms.ExpTransform(), transforms.AffineTransform(bound, direction)]
    )


def _between(constraint: Any) -> Any:
    low, high = constraint.lower_bound, constraint.upper_bound
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and (low, high) == (0, 1):
        return transforms.SigmoidTransform()
    return transforms.ComposeTransform(
        [transforms.SigmoidTransform(), transforms.AffineTransform(low, high - low)]
    )


def _with_common_factories() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto.register(constraints.real, lambda _: transforms.identity_transform)
    onto.register(constraints.greater_than, lambda region: _beyond(region.lower_bound, 1))
    onto.register(constraints.greater_than_eq, lambda region: _beyond(region.lower_bound, 1))
    onto.register(constraints.less_than, lambda region: _beyond(region.upper_bound, -1))
    onto.register(constraints.interval, _between)
    onto.register(constraints.half_open_interval, _between)
    onto.register(constraints.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())

    def independent(region: Any) -> Any:
        return transforms.IndependentTransform(onto(region.base_constraint), region.reinterpreted_batch_ndims)

    def cat(region: Any) -> Any:
        return transforms.CatTransform([onto(part) for part in region.cseq], region.dim, region.lengths)

    def stack(region: Any) -> Any:
        return transforms.StackTransform([onto(part) for part in region.cseq], region.dim)

    onto.register(constraints.independent, independent)
    onto.register(constraints.cat, cat)
    onto.register(constraints.stack, stack)
    return onto


biject_to, transform_to = _with_common_factories(), _with_common_factories()
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())
