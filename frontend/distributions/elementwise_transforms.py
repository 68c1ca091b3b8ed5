"""Transforms that map each number on its own."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.transform_base import Transform, widened
from braze.distributions.utils import (
    broadcast_all,
    sum_events,
)


class _Increasing(Transform):
    bijective = _is_fixed = True

    @property
    def sign(self) -> Any:
        return 1


class _Parameterised(Transform):
    """Its parameters, which are tensors or numbers, broadcast with the input."""

    bijective = True
    _parameter_names: tuple[str, ...]

    def forward_shape(self, shape: Shape) -> Any:
        shapes = [getattr(getattr(self, name), "shape", ()) for name in self._parameter_names]
        return braze.broadcast_shapes(shape, *shapes)

    def inverse_shape(self, shape: Shape) -> Any:
        return self.forward_shape(shape)

    def _same_as(self, other: Any) -> bool:
        matches = (getattr(self, name) == getattr(other, name) for name in self._parameter_names)
        return all(match.all() if isinstance(match, Tensor) else match for match in matches)


class ExpTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Any:
        return x.exp()

    def _inverse(self, y: Tensor) -> Any:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return x


def _log_sigmoid_slope(x: Tensor) -> Any:
    return braze.nn.functional.logsigmoid(x) + braze.nn.functional.logsigmoid(-x)


class SigmoidTransform(_Increasing):
    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Any:
        limits = braze.finfo(x.dtype)
        return x.sigmoid().clamp(limits.tiny, 1 - limits.eps)

    def _inverse(self, y: Tensor) -> Any:
        limits = braze.finfo(y.dtype)
        return y.clamp(limits.tiny, 1 - limits.eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return _log_sigmoid_slope(x)


class TanhTransform(_Increasing):
    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Any:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Any:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return _log_sigmoid_slope(2 * x) + math.log(4)


class AffineTransform(_Parameterised):
    _parameter_names = ("loc", "scale")

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = widened(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return sum_events((braze.ones_like(y) * self.scale).abs().log(), self.domain.event_dim)

    @property
    def sign(self) -> Any:
        return (
            self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)
        )


class PowerTransform(_Parameterised):
    domain = codomain = constraints.positive
    _parameter_names = ("exponent",)

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Any:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Any:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return (self.exponent * y / x).abs().log()

    @property
    def sign(self) -> Any:
        return self.exponent.sign()


class SoftplusTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Any:
        return braze.nn.functional.softplus(x)

    def _inverse(self, y: Tensor) -> Any:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return braze.nn.functional.logsigmoid(x)


class AbsTransform(Transform):
    codomain, _is_fixed = constraints.positive, True

    def _call(self, x: Tensor) -> Any:
        return x.abs()

    def _inverse(self, y: Tensor) -> Any:
        return y


class CumulativeDistributionTransform(_Increasing):
    codomain, _is_fixed = constraints.unit_interval, False

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    @property
    def domain(self) -> Any:
        return self.distribution.support

    def _call(self, x: Tensor) -> Any:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Any:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return self.distribution.log_prob(x)
