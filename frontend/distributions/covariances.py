"""Distributions over covariance matrices, and a normal with a structured one."""

from __future__ import annotations

import math
import warnings
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Distribution, Shape
from braze.distributions.event_transforms import below_diagonal
from braze.distributions.exp_family import ExponentialFamily
from braze.distributions.gamma_family import Beta, Gamma
from braze.distributions.joint import _Gaussian, _log_diagonal
from braze.distributions.utils import (
    broadcast_all,
    lazy_property,
)


def _steps(count: int, model: Tensor) -> Any:
    return braze.arange(count, dtype=model.dtype, device=model.device)


class LowRankMultivariateNormal(_Gaussian):
    """The covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    By the Woodbury identity, only a matrix as large as the rank is factorised.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        event = loc.shape[-1:]
        given = f"{list(loc.shape)}, {list(cov_factor.shape)} and {list(cov_diag.shape)}"
        problem = (
            f"loc, cov_factor and cov_diag need shapes (..., n), (..., n, rank) and (..., n), not {given}"
        )
        if not event or cov_factor.shape[-2:-1] != event or cov_diag.shape[-1:] != event:
            raise ValueError(problem)
        try:
            batch = braze.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        except RuntimeError as error:
            raise ValueError(problem) from error
        self.loc, self.cov_diag = loc.expand((*batch, -1)), cov_diag.expand((*batch, -1))
        self.cov_factor = cov_factor.expand((*batch, -1, -1))
        super().__init__(batch, event, validate_args)
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        identity = braze.eye(cov_factor.shape[-1], dtype=scaled.dtype, device=scaled.device)
        capacitance = braze.linalg.cholesky(identity + scaled @ cov_factor)
        self._capacitance = capacitance.expand((*batch, -1, -1))
        # The precision is `diag(1 / cov_diag) - correction.mT @ correction`.
        self._correction = braze.linalg.solve_triangular(capacitance, scaled, upper=False).expand(
            (*batch, -1, -1)
        )

    @lazy_property
    def covariance_matrix(self) -> Any:
        return self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()

    @lazy_property
    def scale_tril(self) -> Any:
        # Scaled so that no eigenvalue is below one, which keeps the factorisation stable.
        root = self.cov_diag.sqrt().unsqueeze(-1)
        factor = self.cov_factor / root
        return root * braze.linalg.cholesky(factor @ factor.mT + braze.ones_like(self.cov_diag).diag_embed())

    @lazy_property
    def precision_matrix(self) -> Any:
        return (1 / self.cov_diag).diag_embed() - self._correction.mT @ self._correction

    @property
    def variance(self) -> Any:
        return (self.cov_factor**2).sum(-1) + self.cov_diag

    def _log_volume(self) -> Any:
        return _log_diagonal(self._capacitance) + self.cov_diag.log().sum(-1) / 2

    def _whitened(self, columns: Tensor) -> Any:
        plain = (columns**2 / self.cov_diag.unsqueeze(-1)).sum((-2, -1))
        return plain - ((self._correction @ columns) ** 2).sum((-2, -1))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        shared = self.loc.new_empty(
            (*sample_shape, *self.batch_shape, self.cov_factor.shape[-1], 1)
        ).normal_()
        own = self._noise(self.loc, sample_shape).normal_()
        return self.loc + (self.cov_factor @ shared).squeeze(-1) + self.cov_diag.sqrt() * own


class Wishart(ExponentialFamily):
    support = constraints.positive_definite
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        df: Any,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise AssertionError("Wishart takes one of covariance_matrix, precision_matrix and scale_tril")
        name, matrix = given[0]
        if matrix.ndim < 2:
            raise ValueError(f"Wishart: {name} needs at least two dimensions")
        if not isinstance(df, Tensor):
            df = matrix.new_tensor(df)
        size, batch = matrix.shape[-1], braze.broadcast_shapes(df.shape, matrix.shape[:-2])
        if (df <= size - 1).any():
            raise ValueError(f"Wishart: df must be greater than {size - 1}, not {df}")
        if (df < size).any():
            warnings.warn(f"Wishart: with df below {size}, samples are often singular", stacklevel=2)
        self.df = df.expand(batch)
        setattr(self, name, matrix.expand((*batch, -1, -1)))
        super().__init__(batch, matrix.shape[-2:], validate_args)
        if scale_tril is None:
            matrix = braze.linalg.cholesky(matrix if precision_matrix is None else braze.linalg.inv(matrix))
        self._factor = matrix.expand((*batch, -1, -1))

    @property
    def arg_constraints(self) -> Any:
        return {
            "covariance_matrix": constraints.positive_definite,
            "precision_matrix": constraints.positive_definite,
            "scale_tril": constraints.lower_cholesky,
            "df": constraints.greater_than(self.event_shape[-1] - 1),
        }

    @lazy_property
    def scale_tril(self) -> Any:
        return self._factor

    @lazy_property
    def covariance_matrix(self) -> Any:
        return self._factor @ self._factor.mT

    @lazy_property
    def precision_matrix(self) -> Any:
        return braze.cholesky_inverse(self._factor)

    @property
    def mean(self) -> Any:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Any:
        excess = self.df - self.event_shape[0] - 1
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Any:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix**2 + products)

    @property
    def _natural_params(self) -> Any:
        return -self.precision_matrix / 2, (self.df - self.event_shape[0] - 1) / 2

    def _log_normalizer(self, *natural_params: Any) -> Any:
        (matrix, power), size = natural_params, self.event_shape[0]
        half = power + (size + 1) / 2
        return half.mvlgamma(size) - half * braze.linalg.slogdet(-matrix)[1]

    def _draw(self, sample_shape: Shape) -> Any:
        """Use Bartlett's decomposition."""
        size, df = self.event_shape[0], self.df.to(self._factor.dtype)
        squares = Gamma((df.unsqueeze(-1) - _steps(size, df)) / 2, 0.5, False).rsample(sample_shape)
        diagonal = squares.sqrt().clamp(min=braze.finfo(df.dtype).eps)
        below = df.new_empty((*squares.shape[:-1], size * (size - 1) // 2)).normal_()
        root = self._factor @ (diagonal.diag_embed() + below_diagonal(below, size))
        return root @ root.mT

    def rsample(self, sample_shape: Shape = (), max_try_correction: int | None = None) -> Any:
        """Samples that rounding made singular are drawn again, by default up to ten times."""
        sample = self._draw(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            if (regular := self.support.check(sample)).all():
                break
            sample = braze.where(regular[..., None, None], sample, self._draw(sample_shape))
        return sample

    def _log_volume(self) -> Any:
        return self.event_shape[0] * math.log(2) / 2 + _log_diagonal(self._factor)

    def log_prob(self, value: Tensor) -> Any:
        size, trace = self.event_shape[0], (self._checked(value) * self.precision_matrix).sum((-2, -1))
        shape = (self.df - size - 1) * braze.linalg.slogdet(value)[1] - trace
        return shape / 2 - self.df * self._log_volume() - (self.df / 2).mvlgamma(size)

    def entropy(self) -> Any:
        size, half = self.event_shape[0], self.df / 2
        digammas = (half.unsqueeze(-1) - _steps(size, half) / 2).digamma().sum(-1)
        return (
            (size + 1) * self._log_volume()
            + half.mvlgamma(size)
            - (half - (size + 1) / 2) * digammas
            + half * size
        )


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices, after Lewandowski, Kurowicka and Joe (2009)."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Any = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, not {dim}")
        self.dim = dim
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Any:
        """Use the onion method: each row takes a squared length from a beta, and a uniform direction."""
        concentration = self.concentration.detach()
        row = _steps(self.dim, concentration).clamp(min=1)
        # The paper has `row / 2`. This gives PyTorch's samples, whose later rows are too correlated.
        squares = Beta(row - 0.5, concentration.unsqueeze(-1) + (self.dim - 1 - row) / 2, False).sample(
            sample_shape
        )
        noise = self._noise(concentration, sample_shape).normal_().tril(-1)
        tiny = braze.finfo(noise.dtype).tiny
        below = squares.sqrt().unsqueeze(-1) * noise / (noise**2).sum(-1, keepdim=True).sqrt().clamp(min=tiny)
        return below + (1 - (below**2).sum(-1)).clamp(min=tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Any:
        rows, diagonal = self.dim - 1, self._checked(value).diagonal(0, -2, -1)[..., 1:]
        powers = 2 * self.concentration.unsqueeze(-1) + self.dim - 4 - _steps(rows, self.concentration)
        alpha = self.concentration + rows / 2
        normaliser = rows * (math.log(math.pi) / 2 - alpha.lgamma()) + (alpha - 0.5).mvlgamma(rows)
        return (powers * diagonal.log()).sum(-1) - normaliser
