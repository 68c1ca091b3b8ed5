"""The base of the distributions whose entropy and divergences follow from a log normaliser."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import braze
from braze.core.tensor.modes import enable_grad
from braze.distributions.distribution import Distribution
from braze.distributions.utils import sum_events


class ExponentialFamily(Distribution):
    """Subclass this and write `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`."""

    @property
    def _natural_params(self) -> Any:
        raise self._missing("_natural_params")

    def _log_normalizer(self, *natural_params: Any) -> Any:
        raise self._missing("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise self._missing("_mean_carrier_measure")

    def _tangent(self, target: Sequence[Any]) -> Any:
        """Return the height, at other natural parameters, of the plane that touches the log normaliser."""
        given = self._natural_params
        with enable_grad():
            # Each gets a node of its own, since one may have been computed from another.
            own = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in given]
            height = self._log_normalizer(*own)
            slopes = braze.autograd.grad(height.sum(), own, create_graph=True)
        for start, end, slope in zip(given, target, slopes):
            height = height + sum_events((end - start) * slope, max(start.ndim - len(self.batch_shape), 0))
        return height

    def entropy(self) -> Any:
        return self._tangent([0] * len(self._natural_params)) - self._mean_carrier_measure
