"""Weight and spectral normalisation, built on `parametrize`."""

from __future__ import annotations

from typing import Any

from braze.modes import no_grad
from braze.nn.functional.normalization import normalize
from braze.nn.modules.module import Module
from braze.nn.utils.parametrize import register_parametrization
from braze.nn.utils.reparametrization import WeightNorm, as_matrix, lengths
from braze.tensors import Tensor

WARM_UP_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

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
        self.iterations, self.dim, self.eps = iterations, dim, eps
        if weight.ndim > 1:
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
        self._iterate(matrix, self.iterations if self.training else 0)
        return weight / (self._u.clone() @ (matrix @ self._v.clone()))

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or n_power_iterations <= 0:
        raise ValueError(f"spectral_norm needs a tensor named {name!r} and a positive count of iterations")
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, dim, eps))
