"""The base of all transforms, with inversion and composition."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Shape
from braze.distributions.utils import (
    sum_events,
)


class Transform:
    """Subclass this and write `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the last pair is kept, so that a result which saturated still inverts exactly.
    """

    bijective = False
    domain: Any = constraints.real
    codomain: Any = constraints.real
    # Whether all instances of the class are the same map.
    _is_fixed = False

    def __init__(self, cache_size: int = 0) -> None:
        self._start_cache(cache_size)
        super().__init__()  # A transform may also be a module.

    def _start_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = (None, None)

    def __call__(self, x: Tensor) -> Any:
        y = self._last[1] if x is self._last[0] else self._call(x)
        if self._cache_size:
            self._last = x, y
        return y

    def _inv_call(self, y: Tensor) -> Any:
        x = self._last[0] if y is self._last[1] else self._inverse(y)
        if self._cache_size:
            self._last = x, y
        return x

    # The cache under the name by which libraries clear it.
    _cached_x_y = property(lambda self: self._last, lambda self, pair: setattr(self, "_last", pair))

    def _missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")

    def _call(self, x: Tensor) -> Any:
        raise self._missing("_call")

    def _inverse(self, y: Tensor) -> Any:
        raise self._missing("_inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        raise self._missing("log_abs_det_jacobian")

    @property
    def sign(self) -> Any:
        raise self._missing("sign")

    @property
    def event_dim(self) -> Any:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("the domain and the codomain differ in event_dim, so ask one of them")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._start_cache(cache_size)
        return twin

    def forward_shape(self, shape: Shape) -> Any:
        return shape

    def inverse_shape(self, shape: Shape) -> Any:
        return shape

    def _same_as(self, other: Any) -> bool:
        return self._is_fixed

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and self._same_as(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def batch_of(shape: Shape, event_dim: int) -> Any:
    if len(shape) < event_dim:
        raise ValueError(f"the shape {list(shape)} needs at least {event_dim} dimensions")
    return shape[: len(shape) - event_dim]


def widened(constraint: Any, event_dim: int) -> Any:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    def __call__(self, x: Tensor) -> Any:
        return self._inv._inv_call(x)

    def _inv_call(self, y: Tensor) -> Any:
        return self._inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return -self._inv.log_abs_det_jacobian(y, x)

    @property
    def sign(self) -> Any:
        return self._inv.sign

    @property
    def inv(self) -> Transform:
        return self._inv

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def forward_shape(self, shape: Shape) -> Any:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Any:
        return self._inv.forward_shape(shape)

    def _same_as(self, other: Any) -> bool:
        return bool(self._inv == other._inv)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv})"


def cached(parts: Sequence[Transform], cache_size: int) -> list[Transform]:
    return [part.with_cache(cache_size) if cache_size else part for part in parts]


class ComposeTransform(Transform):
    """Apply the parts in order. They do the caching."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = cached(parts, cache_size)

    def _event_dims(self) -> tuple[int, int]:
        """Return the fewest dimensions that an event can have before and after, given each part's needs."""
        before = after = 0
        for part in self.parts:
            lacking = max(part.domain.event_dim - after, 0)
            before += lacking
            after += lacking + part.codomain.event_dim - part.domain.event_dim
        return before, after

    @property
    def domain(self) -> Any:
        return widened(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @property
    def codomain(self) -> Any:
        return widened(self.parts[-1].codomain, self._event_dims()[1]) if self.parts else constraints.real

    bijective: Any = property(lambda self: all(part.bijective for part in self.parts))

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Any:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inv_call(self, y: Tensor) -> Any:
        return self.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        if not self.parts:
            return braze.zeros_like(x)
        values = [*itertools.accumulate(self.parts[:-1], lambda value, part: part(value), initial=x), y]
        total, dims = 0, self.domain.event_dim
        for part, before, after in zip(self.parts, values, values[1:]):
            total = total + sum_events(part.log_abs_det_jacobian(before, after), dims - part.domain.event_dim)
            dims += part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Any:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Any:
        return self.inv.forward_shape(shape)

    def _same_as(self, other: Any) -> bool:
        return bool(self.parts == other.parts)

    def __repr__(self) -> str:
        return "ComposeTransform(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


identity_transform = ComposeTransform([])
