"""Tensors inside tuples, lists, dicts and the containers that are registered with `_pytree`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from braze.core.tensor.tensors import Tensor

# How to take each kind of container apart and put it together. It is empty until `_pytree` is imported.
registered: dict[Any, Any] = {}


def children_of(tree: Any) -> Iterable[Any]:
    if type(tree) in registered:
        return registered[type(tree)].flatten_fn(tree)[0]  # type: ignore[no-any-return]
    return tree.values() if isinstance(tree, dict) else tree if isinstance(tree, (tuple, list)) else ()


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Return the same containers, with `function` applied to each tensor."""
    if isinstance(tree, Tensor):
        return function(tree)
    if not tensors_in(tree):
        return tree
    if (kind := registered.get(type(tree))) is not None:
        children, context = kind.flatten_fn(tree)
        return kind.unflatten_fn([map_tensors(function, child) for child in children], context)
    if isinstance(tree, dict):
        twin = tree.copy()
        twin.update({key: map_tensors(function, value) for key, value in tree.items()})
        return twin
    items = [map_tensors(function, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    return [tensor for child in children_of(tree) for tensor in tensors_in(child)]


def with_tensors(tree: Any, replacements: Iterable[Any]) -> Any:
    """Return the same containers, with their tensors replaced in order."""
    remaining = iter(replacements)
    return map_tensors(lambda _: next(remaining), tree)


def paths_in(tree: Any, path: str = "") -> list[str]:
    """Return the subscripts that lead to each tensor, such as "[0]['weight']", in `tensors_in`'s order."""
    if isinstance(tree, Tensor):
        return [path]
    children = list(children_of(tree))
    keys = tree if isinstance(tree, dict) and len(tree) == len(children) else range(len(children))
    return [found for key, child in zip(keys, children) for found in paths_in(child, f"{path}[{key!r}]")]
