"""The tape: who needs a gradient from whom. Apart from the values, it holds only what gradients read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from braze.core.tensor.tensors import Tensor

# Later entries have lower ranks, so a heap yields them in an order that suits the backward pass.
next_rank = itertools.count(-1, -1).__next__


class Edge:
    """Where one tensor's gradient is collected."""

    __slots__ = ("hooks", "rank")
    rank: int
    hooks: dict[Any, Callable[..., Any]] | None


class Leaf(Edge):
    """The edge of a tensor that the user asked gradients for."""

    __slots__ = ("after_hooks", "node", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = ref(tensor)
        self.rank = -next_rank()
        self.hooks = None
        self.node: Any = None  # The hooks of its `AccumulateGrad`.
        self.after_hooks: dict[Any, Callable[..., Any]] = {}


class Entry(Edge):
    """One call. If it has a single result, it is also that result's edge.

    `rule` turns the results' gradients into those of `edges`, the inputs that need one. It reads `saved`,
    whose version counters stood at `versions`, and which ends with the old values of the rule's `unguarded`.
    `saved` is `Packed` under hooks, and None once a backward pass has freed it.
    """

    __slots__ = ("edges", "numbers", "outputs", "rule", "saved", "site", "versions")
    rule: Any
    edges: list[Edge]
    saved: Any
    versions: Any
    numbers: tuple[Any, ...]
    outputs: list[ref[Output] | None]
    site: str  # Set while tracing: the user's line.


class Output(Edge):
    """The edge of one result of a call that has several."""

    __slots__ = ("__weakref__", "entry", "position")

    def __init__(self, entry: Entry, position: int) -> None:
        self.entry = entry
        self.position = position
        self.rank = next_rank()
        self.hooks = None


def parents_of(edge: Edge) -> Sequence[Edge]:
    """Return the edges that an edge's gradient flows on to."""
    return edge.edges if type(edge) is Entry else [edge.entry] if type(edge) is Output else ()


def output_edge(entry: Entry, position: int) -> Edge:
    if entry.rule.result_count == 1:
        return entry
    reference = entry.outputs[position]
    output = reference() if reference is not None else None
    if output is None:
        output = Output(entry, position)
        entry.outputs[position] = ref(output)
    return output
