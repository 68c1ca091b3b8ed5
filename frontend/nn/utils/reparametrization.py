"""Weights that are recomputed from other parameters before each call."""

from __future__ import annotations

from typing import Any

from braze.modes import no_grad
from braze.nn.functional.normalization import normalize
from braze.nn.parameter import Parameter
from braze.tensors import Tensor


def lengths(weight: Tensor, dim: int | None) -> Any:
    """Return the norm of each slice along `dim`. To PyTorch, -1 means the whole tensor, as None does."""
    if dim is None or dim == -1:
        return weight.norm()
    others = [other for other in range(weight.ndim) if other != dim % weight.ndim]
    return weight.square().sum(others, keepdim=True).sqrt() if others else weight.abs()


def as_matrix(weight: Tensor, dim: int) -> Any:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


class _Recomputed:
    """A forward pre-hook that sets the attribute `name`."""

    name: str
    suffixes: tuple[str, ...]

    def compute(self, module: Any) -> Any:
        raise NotImplementedError

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute(module))

    @classmethod
    def remove(cls, module: Any, name: str) -> Any:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                training, module.training = module.training, False
                weight, module.training = hook.compute(module), training
                for suffix in hook.suffixes:
                    delattr(module, name + suffix)
                setattr(module, name, Parameter(weight))
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{name!r} of {type(module).__name__} has no {cls.__name__}")


class WeightNorm(_Recomputed):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute(self, module: Any) -> Any:
        direction = getattr(module, self.name + "_v")
        return direction * (getattr(module, self.name + "_g") / lengths(direction, self.dim))


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    hook, weight = WeightNorm(name, dim), module.get_parameter(name).detach()
    delattr(module, name)
    module.register_parameter(name + "_g", Parameter(lengths(weight, dim)))
    module.register_parameter(name + "_v", Parameter(weight))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Any, name: str = "weight") -> Any:
    return WeightNorm.remove(module, name)


class SpectralNorm(_Recomputed):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, iterations: int, dim: int, eps: float) -> None:
        self.name, self.iterations, self.dim, self.eps = name, iterations, dim, eps

    def compute(self, module: Any) -> Any:
        weight, left, right = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        matrix = as_matrix(weight, self.dim)
        with no_grad():
            for _ in range(self.iterations if module.training else 0):
                right.copy_(normalize(left @ matrix, dim=0, eps=self.eps))
                left.copy_(normalize(matrix @ right, dim=0, eps=self.eps))
        # Copies, since the next call updates the vectors before this one's backward may have run.
        return weight / (left.clone() @ (matrix @ right.clone()))


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    if n_power_iterations <= 0:
        raise ValueError(f"n_power_iterations must be positive, not {n_power_iterations}")
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    hook, weight = SpectralNorm(name, n_power_iterations, dim, eps), module.get_parameter(name)
    delattr(module, name)
    module.register_parameter(name + "_orig", weight)
    setattr(module, name, weight.data)
    for suffix, size in zip(("_u", "_v"), as_matrix(weight, dim).shape):
        module.register_buffer(name + suffix, normalize(weight.new_empty(size).normal_(), dim=0, eps=eps))
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: Any, name: str = "weight") -> Any:
    return SpectralNorm.remove(module, name)
