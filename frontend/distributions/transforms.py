"""Invertible maps, and the distribution of a sample that has passed through some."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.utils import sum_events


class Transform:
    """Subclass this and write `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the last pair is kept, so that a result which saturated still inverts exactly.
    """

    bijective = False
    domain: Any = constraints.real
    codomain: Any = constraints.real
    _call: Callable[..., Any]
    _inverse: Callable[..., Any]
    log_abs_det_jacobian: Callable[..., Any]

    def __init__(self, cache_size: int = 0) -> None:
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

    @property
    def inv(self) -> Transform:
        inverse = Transform()
        inverse.bijective, inverse.domain, inverse.codomain = self.bijective, self.codomain, self.domain
        inverse._call, inverse._inverse = self._inv_call, self
        inverse.log_abs_det_jacobian = lambda y, x: -self.log_abs_det_jacobian(x, y)
        return inverse


class ExpTransform(Transform):
    bijective, codomain = True, constraints.positive

    def _call(self, x: Tensor) -> Any:
        return x.exp()

    def _inverse(self, y: Tensor) -> Any:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return x


def _log_sigmoid_slope(x: Tensor) -> Any:
    return braze.nn.functional.logsigmoid(x) + braze.nn.functional.logsigmoid(-x)


class SigmoidTransform(Transform):
    bijective, codomain = True, constraints.unit_interval

    def _call(self, x: Tensor) -> Any:
        limits = braze.finfo(x.dtype)
        return x.sigmoid().clamp(limits.tiny, 1 - limits.eps)

    def _inverse(self, y: Tensor) -> Any:
        limits = braze.finfo(y.dtype)
        return y.clamp(limits.tiny, 1 - limits.eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return _log_sigmoid_slope(x)


class TanhTransform(Transform):
    bijective, codomain = True, constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Any:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Any:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return _log_sigmoid_slope(2 * x) + math.log(4)


class AffineTransform(Transform):
    bijective = True

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return sum_events((braze.ones_like(y) * self.scale).abs().log(), self.domain.event_dim)


class TransformedDistribution(Distribution):
    """The transforms must keep the shape of an event, though they may broadcast its batch."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ValueError(f"transforms must be a Transform or a list of them, not {transforms}")
        base = base_distribution
        affine = [x for t in self.transforms if isinstance(t, AffineTransform) for x in (t.loc, t.scale)]
        shape = braze.broadcast_shapes(
            base._extended_shape(), *[x.shape for x in affine if isinstance(x, Tensor)]
        )
        base_batch = shape[: len(shape) - len(base.event_shape)]
        self.base_dist = base if base_batch == base.batch_shape else base.expand(base_batch)
        self.has_rsample = base.has_rsample
        kept = len(shape) - max([len(base.event_shape), *(t.domain.event_dim for t in self.transforms)])
        super().__init__(shape[:kept], shape[kept:], validate_args)

    @property
    def support(self) -> Any:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return constraints.independent(last, len(self.event_shape) - last.event_dim)

    def _forward(self, value: Tensor) -> Tensor:
        for transform in self.transforms:
            value = transform(value)
        return value

    def sample(self, sample_shape: Shape = ()) -> Any:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        dims, stretch, y = len(self.event_shape), 0, self._checked(value)
        for transform in reversed(self.transforms):
            x = transform._inv_call(y)
            stretch = stretch + sum_events(
                transform.log_abs_det_jacobian(x, y), dims - transform.domain.event_dim
            )
            y = x
        return sum_events(self.base_dist.log_prob(y), dims - len(self.base_dist.event_shape)) - stretch
