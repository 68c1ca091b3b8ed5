"""Add your own operations and graph passes."""

from __future__ import annotations

import networkx as nx

from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.ir import Index, Operand, Shape, Value, host, with_gradient, with_gradients
from braze.ir.passes.apply_extensions import Extension, PassError
from braze.runtime.lazy import this_thread

__all__ = [
    "Index",
    "Operand",
    "PassError",
    "Saves",
    "Shape",
    "Value",
    "composite",
    "graph_pass",
    "host",
    "publish",
    "with_gradient",
    "with_gradients",
]


class graph_pass:
    """Run `function`, from a `MultiDiGraph` to another, on all that this thread realizes in the block.

    The plans that it shapes belong to this object, which may be entered again to reuse them.
    """

    def __init__(self, function: Extension) -> None:
        if not callable(function):
            raise TypeError(f"graph_pass takes a function, not {type(function).__name__}")
        self.function = function
        self.__name__ = getattr(function, "__name__", repr(function))

    def __enter__(self) -> None:
        this_thread.pending.extensions += (self,)

    def __exit__(self, *exception: object) -> None:
        pending = this_thread.pending
        pending.extensions = pending.extensions[:-1]

    def __call__(self, network: nx.MultiDiGraph) -> nx.MultiDiGraph:
        return self.function(network)
