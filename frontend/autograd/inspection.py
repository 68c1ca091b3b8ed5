"""What `grad_fn` shows: the tape under PyTorch's names. Made on demand, so that recording stays light."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from braze.autograd.node_hooks import HookedRule, hooks_of
from braze.core.recording.derivative import Derivative
from braze.core.tensor.tape import Edge, Entry, Leaf, Output
from braze.utils.hooks import RemovableHandle, add_hook


class GradientNode:
    def __init__(self, edge: Edge) -> None:
        self._edge = edge

    def name(self) -> str:
        return type(self).__name__

    @property
    def variable(self) -> Any:
        if not isinstance(self._edge, Leaf):
            raise AttributeError(f"{self.name()} has no variable")
        return self._edge.tensor()

    @property
    def next_functions(self) -> tuple[tuple[GradientNode | None, int], ...]:
        if not isinstance(self._edge, Entry):
            return ()
        edges = dict(zip(self._edge.rule.needed, self._edge.edges))
        return tuple(
            (proxy_of(edges[position]), getattr(edges[position], "position", 0))
            if position in edges
            else (None, 0)
            for position in range(self._edge.rule.input_count)
        )

    def _hooks(self) -> HookedRule:
        if not isinstance(self._edge, Entry):
            raise NotImplementedError(
                "AccumulateGrad takes no hooks; use the tensor's register_post_accumulate_grad_hook"
            )
        return hooks_of(self._edge)

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this step of the backward pass. It may return others."""
        return add_hook(self._hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this step. It may return other `grad_inputs`."""
        return add_hook(self._hooks().after, hook)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GradientNode) and other._edge is self._edge

    def __hash__(self) -> int:
        return id(self._edge)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self._edge):#x}>"


@functools.cache
def _node_class(name: str) -> type[GradientNode]:
    return type(name, (GradientNode,), {})


def proxy_of(edge: Edge) -> GradientNode:
    edge = edge.entry if isinstance(edge, Output) else edge
    if not isinstance(edge, Entry):
        return _node_class("AccumulateGrad")(edge)
    rule = edge.rule.rule if isinstance(edge.rule, HookedRule) else edge.rule
    if not isinstance(rule, Derivative):
        return _node_class(f"{rule.name}Backward")(edge)
    plain_product = rule.name == "matmul" and all(len(layout.shape) == 2 for layout in rule.call.layouts)
    return _node_class(("mm" if plain_product else rule.name).title().replace("_", "") + "Backward0")(edge)
