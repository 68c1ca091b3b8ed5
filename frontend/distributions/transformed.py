"""The distribution of a sample that has passed through some transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.joint import Independent
from braze.distributions.transform_base import ComposeTransform, Transform, batch_of, widened
from braze.distributions.utils import (
    sum_events,
)


class TransformedDistribution(Distribution):
    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ValueError(f"transforms must be a Transform or a list of them, not {transforms}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        base_dims, needed = len(base.event_shape), whole.domain.event_dim
        batch_of(base._extended_shape(), needed)
        shape = whole.forward_shape(base._extended_shape())
        if (base_batch := batch_of(whole.inverse_shape(shape), base_dims)) != base.batch_shape:
            base = base.expand(base_batch)
        self.base_dist = Independent(base, needed - base_dims) if needed > base_dims else base
        self.has_rsample = base.has_rsample
        kept = len(shape) - whole.codomain.event_dim - max(base_dims - needed, 0)
        super().__init__(shape[:kept], shape[kept:], validate_args)

    @property
    def support(self) -> Any:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return widened(last, len(self.event_shape))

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
            dims += transform.domain.event_dim - transform.codomain.event_dim
            stretch = stretch + sum_events(
                transform.log_abs_det_jacobian(x, y), dims - transform.domain.event_dim
            )
            y = x
        return sum_events(self.base_dist.log_prob(y), dims - len(self.base_dist.event_shape)) - stretch

    def _oriented(self, chance: Tensor) -> Any:
        """A decreasing map swaps the tails."""
        sign = ComposeTransform(self.transforms).sign
        return chance if isinstance(sign, int) and sign == 1 else sign * (chance - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Any:
        value = ComposeTransform(self.transforms).inv(value)
        if self._validate_args:
            self.base_dist._validate_sample(value)
        return self._oriented(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Any:
        return self._forward(self.base_dist.icdf(self._oriented(value)))
