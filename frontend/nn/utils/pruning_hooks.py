"""How a pruning method attaches its mask to a module, and how several on one tensor combine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor


def key_of_pruning(module: Any, name: str) -> Any:
    """Return the key of the pre-hook that prunes `name`, or None."""
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key
    return None


def scores_for(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is None:
        return tensor
    if importance_scores.shape != tensor.shape:
        raise AssertionError(
            f"importance scores of shape {list(importance_scores.shape)} do not fit {list(tensor.shape)}"
        )
    return importance_scores


def other_dimensions(tensor: Tensor, dim: int) -> list[int]:
    if not -tensor.ndim <= dim < tensor.ndim:
        raise IndexError(f"cannot prune dimension {dim} of a tensor of shape {list(tensor.shape)}")
    return [other for other in range(tensor.ndim) if other != dim % tensor.ndim]


class BasePruningMethod(ABC):
    """A forward pre-hook that masks one tensor. A subclass sets `PRUNING_TYPE` and writes `compute_mask`."""

    _tensor_name: str

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        """Return `default_mask` with more zeros, chosen by the scores `t`."""

    def apply_mask(self, module: Any) -> Any:
        """Return the module's tensor with its pruned entries at zero."""
        if self._tensor_name is None:
            raise AssertionError(f"this method has pruned no tensor of {type(module).__name__}")
        original = getattr(module, self._tensor_name + "_orig")
        return getattr(module, self._tensor_name + "_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls, module: Any, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> Any:
        """Prune `name` by a method made from the other arguments, and return the hook that masks it."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        tensor = getattr(module, name)
        scores = scores_for(tensor, importance_scores)
        # The mask comes first, so that a refused request leaves the module as it was.
        if (key := key_of_pruning(module, name)) is None:
            mask = method.compute_mask(scores, default_mask=braze.ones_like(tensor))
            module.register_parameter(name + "_orig", tensor)
            del module._parameters[name]
        else:
            earlier = module._forward_pre_hooks[key]
            before = getattr(module, name + "_mask").detach().clone(memory_format=braze.contiguous_format)
            mask = PruningContainer(method).compute_mask(scores, default_mask=before)
            container = earlier if isinstance(earlier, PruningContainer) else PruningContainer(earlier)
            container.add_pruning_method(method)
            method = container
            del module._forward_pre_hooks[key]
        module.register_buffer(name + "_mask", mask)
        setattr(module, name, method.apply_mask(module))
        module.register_forward_pre_hook(method)
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Any:
        """Return a pruned copy of a tensor."""
        scores = scores_for(t, importance_scores)
        mask = braze.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(scores, default_mask=mask)

    def remove(self, module: Any) -> None:
        """Write the zeros into the parameter, which stays the object that optimizers hold."""
        pruned, name = self.apply_mask(module), self._tensor_name
        parameter = module._parameters.pop(name + "_orig")
        parameter.data = pruned.detach()
        del module._buffers[name + "_mask"]
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. Each chooses among what the earlier ones left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[Any, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod | None) -> None:
        if method is not None:
            if not isinstance(method, BasePruningMethod):
                raise TypeError(f"expected a BasePruningMethod, not {type(method).__name__}")
            if method._tensor_name != self._tensor_name:
                raise ValueError(
                    f"this container prunes {self._tensor_name!r}, but the method {method._tensor_name!r}"
                )
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int | slice) -> Any:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        """Apply the last method. `default_mask` stands for the others."""
        method, mask = self._pruning_methods[-1], default_mask.to(t.dtype)
        left = _candidates(method, mask)
        mask[left] = method.compute_mask(t[left], default_mask=default_mask[left]).to(mask.dtype)
        return mask


def _candidates(method: Any, mask: Tensor) -> Any:
    """Return the index of the entries that a method may still prune."""
    kind = method.PRUNING_TYPE
    if kind == "unstructured":
        return mask == 1
    if kind == "structured":
        alive = mask.sum(other_dimensions(mask, method.dim)) != 0
        return (slice(None),) * (method.dim % mask.ndim) + (alive,)
    if kind == "global":
        return ...
    raise ValueError(f"PRUNING_TYPE must be 'unstructured', 'structured' or 'global', not {kind!r}")
