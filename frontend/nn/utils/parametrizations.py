"""Normalised and orthogonal weights, built on `parametrize`."""

from __future__ import annotations

import enum
from typing import Any

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.nn.functional.normalization import normalize
from braze.nn.functional.rearranging import pad
from braze.nn.modules.module import Module
from braze.nn.utils.parametrize import register_parametrization
from braze.nn.utils.spectral_norm import as_matrix, output_dim
from braze.nn.utils.weight_norm import WeightNorm, lengths

WARM_UP_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Any:
        return weight_v * (weight_g / lengths(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> Any:
        return lengths(weight, self.dim), weight


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    def accept_older_names(module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for number, suffix in enumerate(WeightNorm.suffixes):
            if prefix + name + suffix in state:
                state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(prefix + name + suffix)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(accept_older_names)
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.dim, self.eps = dim + weight.ndim if dim < 0 else dim, eps
        if weight.ndim > 1:
            self.n_power_iterations = iterations
            matrix = as_matrix(weight, dim)
            for name, size in zip(("_u", "_v"), matrix.shape):
                self.register_buffer(name, normalize(weight.new_empty(size).normal_(), dim=0, eps=eps))
            self._iterate(matrix, WARM_UP_ITERATIONS)

    @no_grad()
    def _iterate(self, matrix: Tensor, times: int) -> None:
        for _ in range(times):
            self._u.copy_(normalize(matrix @ self._v, dim=0, eps=self.eps))
            self._v.copy_(normalize(self._u @ matrix, dim=0, eps=self.eps))

    def forward(self, weight: Tensor) -> Any:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        self._iterate(matrix, self.n_power_iterations if self.training else 0)
        return weight / (self._u.clone() @ (matrix @ self._v.clone()))

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or n_power_iterations <= 0:
        raise ValueError(f"spectral_norm needs a tensor named {name!r} and a positive count of iterations")
    dim = output_dim(module) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, dim, eps))


class _OrthMaps(enum.Enum):
    matrix_exp = enum.auto()
    cayley = enum.auto()
    householder = enum.auto()


def _orthonormalized(tall: Tensor) -> Any:
    """Return Q of the QR factorization in which R's diagonal is positive."""
    reflectors, scales = braze.geqrf(tall)
    signs = reflectors.diagonal(dim1=-2, dim2=-1).sign().unsqueeze(-2)
    return braze.linalg.householder_product(reflectors, scales) * signs


def _is_orthonormal(tall: Any) -> bool:
    identity = braze.eye(tall.shape[-1], dtype=tall.dtype, device=tall.device)
    return bool(
        braze.allclose(tall.mT @ tall, identity, atol=10 * tall.shape[-2] * braze.finfo(tall.dtype).eps)
    )


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns. A wide one is transposed first.

    With a `base`, the map gives only a rotation away from it (Lezcano-Casado, 2019).
    """

    def __init__(self, weight: Tensor, orthogonal_map: _OrthMaps, *, use_trivialization: bool = True) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _turned(self, x: Any) -> Any:
        return x.mT if self.shape[-2] < self.shape[-1] else x

    def forward(self, X: Tensor) -> Any:
        tall = self._turned(X)
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map is _OrthMaps.householder:
            vectors = tall.tril(-1)
            result = braze.linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2)))
            # The diagonal holds the columns' signs, which take no gradient.
            result = result * tall.diagonal(dim1=-2, dim2=-1).int().unsqueeze(-2)
        else:
            lower = pad(tall.tril(), (0, rows - columns))
            skew = lower - lower.mT
            if self.orthogonal_map is _OrthMaps.matrix_exp:
                result = braze.linalg.matrix_exp(skew)[..., :columns]
            else:
                identity = braze.eye(rows, dtype=X.dtype, device=X.device)
                result = braze.linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
        return self._turned(self.base @ result if "base" in self._buffers else result)

    @no_grad()
    def right_inverse(self, Q: Tensor) -> Any:
        if Q.shape != self.shape:
            raise ValueError(f"expected a tensor of shape {list(self.shape)}, not {list(Q.shape)}")
        tall = self._turned(Q)
        *batch, rows, columns = tall.shape
        if "base" not in self._buffers:
            if self.orthogonal_map is not _OrthMaps.householder:
                raise NotImplementedError(
                    f"assigning through {self.orthogonal_map.name} needs use_trivialization=True"
                )
            reflectors, scales = braze.geqrf(tall)
            signs = reflectors.diagonal(dim1=-2, dim2=-1)
            signs.copy_(braze.where(scales == 0, -signs.sign(), signs.sign()))
            return self._turned(reflectors)
        if rows > columns:
            completion = braze.randn(*batch, rows, rows - columns, dtype=Q.dtype, device=Q.device)
            self.base = _orthonormalized(braze.cat([tall, completion], -1))
        else:
            self.base = tall.clone() if _is_orthonormal(tall) else _orthonormalized(tall)
        # Every map takes this to the first columns of the identity.
        start = braze.zeros_like(Q)
        start.diagonal(dim1=-2, dim2=-1).fill_(-1)
        return start


def orthogonal(
    module: Any, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Any:
    """Keep a matrix, or each of a batch, orthonormal in its columns or, if it is wide, in its rows."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or weight.ndim < 2:
        raise ValueError(f"orthogonal needs a tensor named {name!r} with two dimensions or more")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder"
    if orthogonal_map not in _OrthMaps.__members__:
        raise ValueError(
            f"orthogonal_map must be one of {list(_OrthMaps.__members__)}, not {orthogonal_map!r}"
        )
    step = _Orthogonal(weight, _OrthMaps[orthogonal_map], use_trivialization=use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)
