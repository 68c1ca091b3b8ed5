"""Tensors inside tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from braze.core.tensor.tensors import Tensor


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Return the same containers, with `function` applied to each tensor."""
    if isinstance(tree, Tensor):
        return function(tree)
    if not tensors_in(tree):
        return tree
    if isinstance(tree, dict):
        twin = tree.copy()
        twin.update({key: map_tensors(function, value) for key, value in tree.items()})
        return twin
    items = [map_tensors(function, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, (tuple, list)) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


def with_tensors(tree: Any, replacements: Iterable[Any]) -> Any:
    """Return the same containers, with their tensors replaced in order."""
    remaining = iter(replacements)
    return map_tensors(lambda _: next(remaining), tree)


def paths_in(tree: Any, path: str = "") -> list[str]:
    """Return the subscripts that lead to each tensor, such as "[0]['weight']", in `tensors_in`'s order."""
    if isinstance(tree, Tensor):
        return [path]
    items = (
        tree.items() if isinstance(tree, dict) else enumerate(tree if isinstance(tree, (tuple, list)) else ())
    )
    return [found for key, item in items for found in paths_in(item, f"{path}[{key!r}]")]
