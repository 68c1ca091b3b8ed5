"""Transforms that apply others to slices or to whole events."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Shape
from braze.distributions.transform_base import Transform, batch_of, cached
from braze.distributions.utils import (
    sum_events,
)


class IndependentTransform(Transform):
    """Treat the last dimensions of a batch as one event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims, self.bijective = reinterpreted_batch_ndims, base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    def _call(self, x: Tensor) -> Any:
        batch_of(x.shape, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Any:
        batch_of(y.shape, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return sum_events(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def forward_shape(self, shape: Shape) -> Any:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Any:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform}, {self.reinterpreted_batch_ndims})"


class _Sliced(Transform):
    """Apply one transform to each slice along a dimension."""

    _slices: Callable[..., Any]
    _joined: Callable[..., Any]

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        if not all(isinstance(part, Transform) for part in tseq):
            raise AssertionError(f"tseq must hold only transforms, not {tseq}")
        self.transforms, self.dim = cached(tseq, cache_size), dim
        self.bijective = all(part.bijective for part in tseq)

    def _pairs(self, value: Tensor) -> Any:
        if not -value.ndim <= self.dim < value.ndim or value.shape[self.dim] != self.length:
            raise AssertionError(
                f"dimension {self.dim} of the shape {list(value.shape)} must be {self.length}"
            )
        return zip(self.transforms, self._slices(value))

    @property
    def length(self) -> int:
        return len(self.transforms)

    def _call(self, x: Tensor) -> Any:
        return self._joined([part(piece) for part, piece in self._pairs(x)])

    def _inverse(self, y: Tensor) -> Any:
        return self._joined([part.inv(piece) for part, piece in self._pairs(y)])

    def _stretches(self, x: Tensor, y: Tensor) -> list[Tensor]:
        pairs = zip(self._pairs(x), self._pairs(y))
        return [part.log_abs_det_jacobian(before, after) for (part, before), (_, after) in pairs]


class StackTransform(_Sliced):
    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)

    def _slices(self, value: Tensor) -> Any:
        return value.unbind(self.dim)

    def _joined(self, pieces: list[Tensor]) -> Any:
        return braze.stack(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return self._joined(self._stretches(x, y))


class CatTransform(_Sliced):
    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.cat([part.domain for part in tseq], dim, lengths)
        self.codomain = constraints.cat([part.codomain for part in tseq], dim, lengths)
        self.lengths: list[int] = self.domain.lengths

    @property
    def length(self) -> int:
        return sum(self.lengths)

    def _slices(self, value: Tensor) -> Any:
        return value.split(self.lengths, self.dim)

    def _joined(self, pieces: list[Tensor]) -> Any:
        return braze.cat(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        pairs = zip(self.transforms, self._stretches(x, y))
        stretches = [sum_events(stretch, self.event_dim - part.event_dim) for part, stretch in pairs]
        dim = self.dim % x.ndim
        # Slices of one event add up, and slices of a batch stay apart.
        return braze.cat(stretches, dim) if dim < x.ndim - self.event_dim else sum(stretches)
