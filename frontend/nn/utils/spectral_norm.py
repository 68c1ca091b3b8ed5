"""A weight that is divided before each call by an estimate of its largest singular value."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn.utils.weight_norm import _Recomputed, key_of_hook, weight_to_replace


def as_matrix(weight: Tensor, dim: int) -> Any:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def output_dim(module: Any) -> int:
    return int(isinstance(module, braze.nn.modules.conv._ConvTransposeNd))


class SpectralNorm(_Recomputed):
    _version = 1
    suffixes = ("_orig", "_u", "_v")

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        if n_power_iterations <= 0:
            raise ValueError(f"n_power_iterations must be positive, not {n_power_iterations}")
        self.name, self.dim, self.n_power_iterations, self.eps = name, dim, n_power_iterations, eps

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "iterations" in state:  # Its name in braze 0.1.
            self.n_power_iterations = vars(self).pop("iterations")

    def reshape_weight_to_matrix(self, weight: Tensor) -> Any:
        return as_matrix(weight, self.dim)

    def compute_weight(self, module: Any, do_power_iteration: bool) -> Any:
        weight, left, right = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        matrix = self.reshape_weight_to_matrix(weight)
        with no_grad():
            for _ in range(self.n_power_iterations if do_power_iteration else 0):
                F.normalize((left @ matrix).to(right.dtype), dim=0, eps=self.eps, out=right)
                F.normalize((matrix @ right).to(left.dtype), dim=0, eps=self.eps, out=left)
        # Copies, since the next call updates the vectors before this one's backward may have run.
        return weight / (left.clone() @ (matrix @ right.clone()))

    def compute(self, module: Any) -> Any:
        return self.compute_weight(module, module.training)

    @staticmethod
    def apply(module: Any, name: str, n_power_iterations: int, dim: int, eps: float) -> SpectralNorm:
        hook = SpectralNorm(name, n_power_iterations, dim, eps)
        weight = weight_to_replace(module, SpectralNorm, name)
        delattr(module, name)
        module.register_parameter(name + "_orig", weight)
        setattr(module, name, weight.data)
        for suffix, size in zip(("_u", "_v"), as_matrix(weight, dim).shape):
            drawn = weight.new_empty(size).normal_()
            module.register_buffer(name + suffix, F.normalize(drawn, dim=0, eps=eps))
        module.register_forward_pre_hook(hook)
        hook._hook_state_dicts(module)
        return hook

    def _hook_state_dicts(self, module: Any) -> None:
        module._register_state_dict_hook(SpectralNormStateDictHook(self))
        module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(self))

    _upgrade_owner = _hook_state_dicts  # A module that braze 0.1 pickled lacks them.

    def remove(self, module: Any) -> None:
        self._fix(module, self.compute_weight(module, False))


class SpectralNormStateDictHook:
    """Notes in a state dict's metadata that it has both singular vectors."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Any, state_dict: Any, prefix: str, local_metadata: dict[str, Any]) -> None:
        local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """Accepts the oldest checkpoints, which have the scaled weight where later ones have the right vector."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    @no_grad()
    def __call__(self, state_dict: dict[str, Any], prefix: str, local_metadata: Any, *rest: Any) -> None:
        key = prefix + self.fn.name
        versioned = f"{self.fn.name}.version" in local_metadata.get("spectral_norm", {})
        if versioned or any(key + suffix not in state_dict for suffix in ("", "_orig", "_u")):
            return
        original, left = state_dict[key + "_orig"], state_dict[key + "_u"]
        divisor = (original / state_dict.pop(key)).mean()
        matrix = self.fn.reshape_weight_to_matrix(original)
        # The vector that the matrix maps nearest to `left`, scaled to give the same divisor again.
        right = braze.linalg.pinv(matrix) @ left
        state_dict[key + "_v"] = right * (divisor / (left @ (matrix @ right)))


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide a module's weight by its largest singular value before each call."""
    SpectralNorm.apply(module, name, n_power_iterations, output_dim(module) if dim is None else dim, eps)
    return module


def remove_spectral_norm(module: Any, name: str = "weight") -> Any:
    """Make a normalized weight a plain parameter again."""
    if (key := key_of_hook(module, SpectralNorm, name)) is None:
        raise ValueError(f"{name!r} of {type(module).__name__} has no SpectralNorm")
    removed = module._forward_pre_hooks.pop(key)
    removed.remove(module)
    for table in module._state_dict_hooks, module._load_state_dict_pre_hooks:
        for key, hook in list(table.items()):
            if getattr(getattr(hook, "hook", hook), "fn", None) is removed:
                del table[key]
    return module
