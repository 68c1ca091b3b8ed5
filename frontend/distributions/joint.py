"""Distributions over vectors, and those made of other distributions."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.discrete import Categorical
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.utils import HALF_LOG_TAU, lazy_property, sum_events


def _log_diagonal(factor: Tensor) -> Any:
    return factor.diagonal(0, -2, -1).log().sum(-1)


class _Gaussian(Distribution):
    """A normal distribution over vectors, however its covariance is held."""

    loc: Tensor

    @property
    def mean(self) -> Any:
        return self.loc

    @property
    def mode(self) -> Any:
        return self.loc

    def _log_volume(self) -> Any:
        raise NotImplementedError

    def _whitened(self, columns: Tensor) -> Any:
        """Return the sum of squares of the columns, in coordinates where the covariance is the identity."""
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Any:
        distance = self._whitened((self._checked(value) - self.loc).unsqueeze(-1))
        return -distance / 2 - self.event_shape[0] * HALF_LOG_TAU - self._log_volume()

    def entropy(self) -> Any:
        return self.event_shape[0] * (0.5 + HALF_LOG_TAU) + self._log_volume()


class MultivariateNormal(_Gaussian):
    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        names = "covariance_matrix", "precision_matrix", "scale_tril"
        forms = zip(names, (covariance_matrix, precision_matrix, scale_tril))
        given = [(name, matrix) for name, matrix in forms if matrix is not None]
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal takes one of covariance_matrix, precision_matrix and scale_tril"
            )
        name, matrix = given[0]
        if loc.ndim < 1 or matrix.ndim < 2:
            raise ValueError(f"MultivariateNormal: loc needs at least one dimension and {name} two")
        batch = braze.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand((*batch, -1))
        setattr(self, name, matrix.expand((*batch, -1, -1)))
        super().__init__(batch, loc.shape[-1:], validate_args)
        if scale_tril is None:
            # Factorised before it is broadcast, so that a shared matrix is factorised once.
            matrix = braze.linalg.cholesky(matrix if precision_matrix is None else braze.linalg.inv(matrix))
        # Libraries replace the factor under this name.
        self._unbroadcasted_scale_tril = matrix.expand((*batch, -1, -1))

    @property
    def _factor(self) -> Any:
        # Older pickles hold it under this one.
        return self._unbroadcasted_scale_tril if (stored := vars(self).get("_factor")) is None else stored

    @lazy_property
    def scale_tril(self) -> Any:
        return self._factor

    @lazy_property
    def covariance_matrix(self) -> Any:
        return self._factor @ self._factor.mT

    @lazy_property
    def precision_matrix(self) -> Any:
        return braze.linalg.inv(self.covariance_matrix)

    @property
    def variance(self) -> Any:
        return (self._factor**2).sum(-1)

    def _log_volume(self) -> Any:
        return _log_diagonal(self._factor)

    def _whitened(self, columns: Tensor) -> Any:
        identity = braze.eye(self.event_shape[0], dtype=self.loc.dtype, device=self.loc.device)
        inverse = braze.linalg.solve_triangular(self._factor, identity, upper=False)
        return ((inverse @ columns) ** 2).sum((-2, -1))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.loc + (
            self._factor @ self._noise(self.loc, sample_shape).normal_().unsqueeze(-1)
        ).squeeze(-1)


class Independent(Distribution):
    """Treat the last dimensions of a batch as one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        if (kept := len(batch) - reinterpreted_batch_ndims) < 0:
            raise ValueError(
                f"cannot reinterpret {reinterpreted_batch_ndims} dimensions of the batch {list(batch)}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        super().__init__(batch[:kept], (*batch[kept:], *base_distribution.event_shape), validate_args)

    @property
    def support(self) -> Any:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Any:
        return self.base_dist.mean

    @property
    def mode(self) -> Any:
        return self.base_dist.mode

    @property
    def variance(self) -> Any:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Any:
        return sum_events(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Any:
        return sum_events(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """Choose among the components along the last dimension of a batch."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        batch, event = component_distribution.batch_shape, component_distribution.event_shape
        if (
            not isinstance(mixture_distribution, Categorical)
            or mixture_distribution.param_shape[-1:] != batch[-1:]
        ):
            raise ValueError(
                f"MixtureSameFamily needs a Categorical over the last dimension of {list(batch)}"
            )
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        self._dim = -1 - len(event)
        super().__init__(batch[:-1], event, validate_args)

    def _averaged(self, values: Tensor) -> Any:
        weights = self.mixture_distribution.probs
        return (weights.reshape((*weights.shape, *[1] * len(self.event_shape))) * values).sum(self._dim)

    @property
    def mean(self) -> Any:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Any:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)) ** 2)

    def sample(self, sample_shape: Shape = ()) -> Any:
        choices = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        index = choices.reshape((*choices.shape, *[1] * -self._dim)).expand(
            (*choices.shape, 1, *self.event_shape)
        )
        return self.component_distribution.sample(sample_shape).gather(self._dim, index).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Any:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits).logsumexp(-1)
