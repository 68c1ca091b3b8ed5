"""Tape entries whose gradients may be sparse. The gradient of a sparse tensor has that tensor's shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from braze.core.recording.applying import edge_of
from braze.core.tensor.constants import strided
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Entry, Leaf, next_rank
from braze.core.tensor.tensors import Tensor

Result = TypeVar("Result", bound=Tensor)
Pullback = Callable[[Any], Any]


class _Rule:
    result_count = 1

    def __init__(self, name: str, routes: tuple[tuple[Tensor, Pullback], ...], masks: bool) -> None:
        self.name, self.input_count = name, len(routes)
        self.needed = [position for position, (x, _) in enumerate(routes) if edge_of(x) is not None]
        inputs = [routes[position][0] for position in self.needed]
        self.pullbacks = [routes[position][1] for position in self.needed]
        self.types = [x._layout.type for x in inputs]
        # The rules of dense operations take only dense gradients.
        self.needs_dense = [x.layout is strided and type(x._edge) is not Leaf for x in inputs]
        self.masks = masks or all(x.layout is not strided and is_masked(x) for x in inputs)

    def backward(self, entry: Entry, gradients: list[Any]) -> list[Tensor]:
        results = [pullback(gradients[0]) for pullback in self.pullbacks]
        # A real input takes the real part of a complex gradient.
        results = [
            x if type.dtype.is_complex or not x.is_complex() else x.real
            for x, type in zip(results, self.types)
        ]
        results = [x.to(type.device, type.dtype) for x, type in zip(results, self.types)]
        return [x.to_dense() if dense else x for x, dense in zip(results, self.needs_dense)]


def _tape(tensor: Any) -> Any:
    from braze.core.transforms.taping import tape_of

    return tape_of([tensor if tensor.layout is strided else tensor._cell.values])


def tracked(result: Result, name: str, *routes: tuple[Tensor, Pullback], masks: bool = False) -> Result:
    """Give a fresh result a history. Each route pairs an input with the way from one gradient to the other.

    `masks` says that the routes read a sparse result's gradient only where it has entries.
    """
    edges = [edge for x, _ in routes if (edge := edge_of(x)) is not None] if modes.grad_enabled else []
    if edges and result.dtype.is_inexact:
        if modes.levels and len({_tape(x) for x in (result, *(x for x, _ in routes if x.requires_grad))}) > 1:
            raise NotImplementedError(
                f"{name}: a sparse gradient cannot be added up over the samples of vmap"
            )
        entry = result._edge = Entry()
        entry.rule, entry.edges, entry.rank = _Rule(name, routes, masks), edges, next_rank()
        entry.hooks, entry.outputs, entry.saved, entry.versions, entry.numbers = None, [None], [], [], ()
    return result


def is_masked(sparse: Tensor) -> bool:
    """Say whether nothing behind a sparse tensor could see its gradient where it has no entry."""
    edge = sparse._edge
    return edge is None or (type(edge) is Entry and getattr(edge.rule, "masks", False))
