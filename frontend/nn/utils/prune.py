"""Pruning: a parameter `name` becomes `name_orig` times the buffer `name_mask`, before each call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import braze
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor
from braze.nn.utils.pruning_hooks import BasePruningMethod, PruningContainer, key_of_pruning
from braze.nn.utils.pruning_methods import (
    CustomFromMask,
    Identity,
    L1Unstructured,
    LnStructured,
    RandomStructured,
    RandomUnstructured,
)

# Files name a class by its module, and PyTorch has them all in this one.
for _method in (
    BasePruningMethod, PruningContainer, CustomFromMask, Identity, L1Unstructured, LnStructured,
    RandomStructured, RandomUnstructured,
):  # fmt: skip
    _method.__module__ = __name__
    shared_with_torch(_method)


def identity(module: Any, name: str) -> Any:
    """Give a parameter a mask of ones, so that a pruned model's state dict can be loaded."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: Any, name: str, amount: float) -> Any:
    """Prune a count or a share of the remaining entries, at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: Any, name: str, amount: float, importance_scores: Tensor | None = None) -> Any:
    """Prune a count or a share of the remaining entries: those whose scores are nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores)
    return module


def random_structured(module: Any, name: str, amount: float, dim: int) -> Any:
    """Prune a count or a share of the remaining channels along `dim`, at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: Any, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> Any:
    """Prune a count or a share of the remaining channels along `dim`: those with the smallest `n`-norms."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores)
    return module


def custom_from_mask(module: Any, name: str, mask: Tensor) -> Any:
    """Prune the entries where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Any, str]],
    pruning_method: Any,
    importance_scores: dict[tuple[Any, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune (module, name) pairs as if they were one tensor, by `pruning_method(**kwargs)`."""
    places = [(module, name) for module, name in parameters]
    given = {} if importance_scores is None else importance_scores
    if not isinstance(given, dict):
        raise TypeError(f"importance_scores must be a dict, not {type(given).__name__}")
    tensors = [getattr(module, name) for module, name in places]
    scores = [given.get(place, tensor).detach().reshape(-1) for place, tensor in zip(places, tensors)]
    masks = [
        getattr(module, name + "_mask", braze.ones_like(tensor)).reshape(-1)
        for (module, name), tensor in zip(places, tensors)
    ]
    method = pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global pruning needs an unstructured method, not a {method.PRUNING_TYPE} one")
    method._tensor_name = "all"
    mask = PruningContainer(method).compute_mask(braze.cat(scores), braze.cat(masks))
    for (module, name), tensor, part in zip(places, tensors, mask.split([x.numel() for x in tensors])):
        custom_from_mask(module, name, part.view_as(tensor))


def remove(module: Any, name: str) -> Any:
    """Make a pruned parameter a plain one again. It keeps its zeros."""
    if (key := key_of_pruning(module, name)) is None:
        raise ValueError(f"{name!r} of {type(module).__name__} is not pruned")
    module._forward_pre_hooks[key].remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Any) -> bool:
    """Return whether a module, or any inside it, has a pruning hook."""
    hooks = (hook for member in module.modules() for hook in member._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
