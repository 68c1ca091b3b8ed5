"""Transforms of whole vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor
from braze.distributions import constraints
from braze.distributions.distribution import Shape
from braze.distributions.elementwise_transforms import SigmoidTransform
from braze.distributions.transform_base import Transform, batch_of


def _shifted(x: Tensor) -> Any:
    """Put a one in front of the last dimension."""
    return braze.nn.functional.pad(x, (1, 0), value=1.0)


def below_diagonal(entries: Tensor, size: int) -> Any:
    """Return matrices that hold the entries under their diagonal, row by row, and zero elsewhere."""
    index = braze.arange(size, device=entries.device)
    row = index.unsqueeze(-1)
    source = braze.where(index < row, row * (row - 1) // 2 + index + 1, 0)
    return braze.nn.functional.pad(entries, (1, 0))[..., source]


def _entries_below_diagonal(matrix: Tensor) -> Any:
    rows, columns = braze.tril_indices(matrix.shape[-2], matrix.shape[-1], -1, device=matrix.device)
    return matrix[..., rows, columns]


class ReshapeTransform(Transform):
    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"the shapes {list(in_shape)} and {list(out_shape)} differ in size")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Any:
        return x.reshape((*batch_of(x.shape, len(self.in_shape)), *self.out_shape))

    def _inverse(self, y: Tensor) -> Any:
        return y.reshape((*batch_of(y.shape, len(self.out_shape)), *self.in_shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return x.new_zeros(batch_of(x.shape, len(self.in_shape)))

    @staticmethod
    def _replaced(shape: Shape, old: Size, new: Size) -> Any:
        batch = batch_of(shape, len(old))
        if tuple(shape[len(batch) :]) != old:
            raise ValueError(f"the shape {list(shape)} does not end in {list(old)}")
        return Size((*batch, *new))

    def forward_shape(self, shape: Shape) -> Any:
        return self._replaced(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Any:
        return self._replaced(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Transform):
    domain, codomain, _is_fixed = constraints.real_vector, constraints.simplex, True

    def _call(self, x: Tensor) -> Any:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Any:
        return y.log()

    def forward_shape(self, shape: Shape) -> Any:
        return Size((*batch_of(shape, 1), shape[-1]))

    def inverse_shape(self, shape: Shape) -> Any:
        return self.forward_shape(shape)


class StickBreakingTransform(Transform):
    """Each number says what share to break off the rest of a stick, and zeros give equal pieces."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = _is_fixed = True

    @staticmethod
    def _log_pieces_left(x: Tensor) -> Any:
        return braze.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Any:
        shares = SigmoidTransform()(x - self._log_pieces_left(x))
        return braze.nn.functional.pad(shares, (0, 1), value=1.0) * _shifted((1 - shares).cumprod(-1))

    def _inverse(self, y: Tensor) -> Any:
        pieces = y[..., :-1]
        rest = (1 - pieces.cumsum(-1)).clamp(min=braze.finfo(y.dtype).tiny)
        return pieces.log() - rest.log() + self._log_pieces_left(pieces)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return (braze.nn.functional.logsigmoid(self._log_pieces_left(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Shape) -> Any:
        return Size((*batch_of(shape, 1), shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Any:
        return Size((*batch_of(shape, 1), shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    domain, _is_fixed = constraints.independent(constraints.real, 2), True
    codomain = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Any:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Any:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    domain, _is_fixed = constraints.independent(constraints.real, 2), True
    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Any:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Any:
        return LowerCholeskyTransform().inv(braze.linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """Each number says what signed share of the remaining length of its row an entry takes."""

    domain, codomain, bijective = constraints.real_vector, constraints.corr_cholesky, True

    def _call(self, x: Tensor) -> Any:
        size, eps = self.forward_shape(x.shape)[-1], braze.finfo(x.dtype).eps
        shares = below_diagonal(x.tanh().clamp(eps - 1, 1 - eps), size)
        rest = _shifted((1 - shares**2).sqrt().cumprod(-1)[..., :-1])
        return (shares + braze.eye(size, dtype=x.dtype, device=x.device)) * rest

    @staticmethod
    def _squared_rest(y: Tensor) -> Any:
        return _entries_below_diagonal(_shifted(1 - (y * y).cumsum(-1)[..., :-1]))

    def _inverse(self, y: Tensor) -> Any:
        return (_entries_below_diagonal(y) / self._squared_rest(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        log_cosh = x + braze.nn.functional.softplus(-2 * x) - math.log(2)
        return (self._squared_rest(y).log() / 2 - 2 * log_cosh).sum(-1)

    def forward_shape(self, shape: Shape) -> Any:
        batch = batch_of(shape, 1)
        size = math.isqrt(2 * shape[-1]) + 1
        if size * (size - 1) != 2 * shape[-1]:
            raise ValueError(f"{shape[-1]} numbers do not fill the triangle under a diagonal")
        return Size((*batch, size, size))

    def inverse_shape(self, shape: Shape) -> Any:
        batch = batch_of(shape, 2)
        if shape[-2] != shape[-1]:
            raise ValueError(f"the shape {list(shape)} is not that of square matrices")
        return Size((*batch, shape[-1] * (shape[-1] - 1) // 2))
