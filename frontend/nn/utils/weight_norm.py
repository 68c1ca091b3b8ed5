"""A weight that is recomputed before each call from its direction and its length."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn.parameter import Parameter, is_lazy


def lengths(weight: Tensor, dim: int | None) -> Any:
    """Return the norm of each slice along `dim`. To PyTorch, -1 means the whole tensor, as None does."""
    if dim is None or dim == -1:
        return weight.norm()
    others = [other for other in range(weight.ndim) if other != dim % weight.ndim]
    return weight.square().sum(others, keepdim=True).sqrt() if others else weight.abs()


def key_of_hook(module: Any, kind: type, name: str) -> Any:
    """Return the key of the pre-hook of this class that computes `name`, or None."""
    hooks = module._forward_pre_hooks.items()
    return next((key for key, hook in hooks if isinstance(hook, kind) and vars(hook)["name"] == name), None)


def weight_to_replace(module: Any, kind: type, name: str) -> Any:
    if key_of_hook(module, kind, name) is not None:
        raise RuntimeError(f"{name!r} of {type(module).__name__} already has a {kind.__name__}")
    if (weight := module.get_parameter(name)) is None or is_lazy(weight):
        raise ValueError(f"{name!r} of {type(module).__name__} is None or not yet initialized")
    return weight


class _Recomputed:
    """A forward pre-hook that sets the attribute `name` from the tensors named after it with `suffixes`."""

    name: str
    suffixes: tuple[str, ...]

    def compute(self, module: Any) -> Any:
        raise NotImplementedError

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute(module))

    def _fix(self, module: Any, weight: Tensor) -> None:
        """Make `weight` a parameter, in place of those that it was computed from."""
        for suffix in self.suffixes:
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight))


class WeightNorm(_Recomputed):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, dim=-1 if state["dim"] is None else state["dim"])  # braze 0.1 kept None.

    def compute_weight(self, module: Any) -> Any:
        direction = getattr(module, self.name + "_v")
        return direction * (getattr(module, self.name + "_g") / lengths(direction, self.dim))

    def compute(self, module: Any) -> Any:
        return self.compute_weight(module)

    @staticmethod
    def apply(module: Any, name: str, dim: int | None) -> WeightNorm:
        hook, weight = WeightNorm(name, dim), weight_to_replace(module, WeightNorm, name).detach()
        delattr(module, name)
        module.register_parameter(name + "_g", Parameter(lengths(weight, dim)))
        module.register_parameter(name + "_v", Parameter(weight))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Any) -> None:
        self._fix(module, self.compute_weight(module))


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn a module's weight as a magnitude and a direction."""
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: Any, name: str = "weight") -> Any:
    """Make a normalized weight a plain parameter again."""
    if (key := key_of_hook(module, WeightNorm, name)) is None:
        raise ValueError(f"{name!r} of {type(module).__name__} has no WeightNorm")
    module._forward_pre_hooks.pop(key).remove(module)
    return module
