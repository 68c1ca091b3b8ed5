"""What `grad_fn` shows: the tape under PyTorch's names. Made on demand, so that recording stays light."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from braze.autograd.node_hooks import HookedLeaf, HookedRule, hooks_of
from braze.core.backward.engine import saved_tensors
from braze.core.recording.applying import edge_of
from braze.core.recording.derivative import Derivative
from braze.core.recording.registry import attribute, functions
from braze.core.tensor.tape import Edge, Entry, Leaf, Output, output_edge
from braze.core.tensor.tensors import Tensor, alias
from braze.utils.hooks import RemovableHandle, add_hook

# PyTorch's names for what an operation saves, as positions among its inputs.
_SAVED = {"self": 0, "input": 0, "other": 1, "mat2": 1, "weight": 1, "exponent": 1, "target": 1}


def _rule_of(entry: Entry) -> Any:
    return entry.rule.rule if isinstance(entry.rule, HookedRule) else entry.rule


class Node:
    """One step of a backward pass: a recorded call, or the adding up of a leaf's gradient."""

    def __init__(self, edge: Edge) -> None:
        self._edge = edge

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that its gradient goes to, and which of that node's results it is."""
        if not isinstance(self._edge, Entry):
            return ()
        edges = dict(zip(self._edge.rule.needed, self._edge.edges))
        return tuple(
            (proxy_of(edges[position]), getattr(edges[position], "position", 0))
            if position in edges
            else (None, 0)
            for position in range(self._edge.rule.input_count)
        )

    def _hooks(self) -> HookedRule | HookedLeaf:
        if not isinstance(edge := self._edge, Leaf):
            return hooks_of(edge)  # type: ignore[arg-type]
        edge.node = edge.node or HookedLeaf()
        return edge.node  # type: ignore[no-any-return]

    @property
    def metadata(self) -> dict[Any, Any]:
        """A dictionary for the user's notes, which lasts as long as the step."""
        return self._hooks().metadata

    def _sequence_nr(self) -> int:
        """Later calls have greater numbers, and steps with greater numbers run first."""
        return -self._edge.rank if isinstance(self._edge, Entry) else (1 << 64) - 1

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this step of the backward pass. It may return others."""
        return add_hook(self._hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this step. It may return other `grad_inputs`."""
        return add_hook(self._hooks().after, hook)

    def __getattr__(self, name: str) -> Any:
        """Give a leaf's `variable`, the context of a custom function, or what a call has saved."""
        edge = vars(self).get("_edge")
        if isinstance(edge, Leaf) and name == "variable":
            return edge.tensor()
        if isinstance(edge, Entry) and not name.startswith("__"):
            rule = _rule_of(edge)
            if hasattr(rule, "ctx"):
                return tuple(saved_tensors(edge)) if name == "saved_tensors" else getattr(rule.ctx, name)
            if isinstance(rule, Derivative) and name.startswith("_saved_"):
                position = {**_SAVED, "result": rule.input_count}.get(name.removeprefix("_saved_"), -1)
                if position in rule.saved and (name == "_saved_result" or position < rule.input_count):
                    return saved_tensors(edge, rule.unguarded)[rule.saved.index(position)]
        raise AttributeError(f"{self.name()!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self._edge):#x}>"


@functools.cache
def _node_class(name: str) -> type[Node]:
    return type(name, (Node,), {})


def _name_of(edge: Edge) -> str:
    if not isinstance(edge, Entry):
        return "AccumulateGrad"
    if not isinstance(rule := _rule_of(edge), Derivative):
        return f"{rule.name}Backward"
    plain_product = rule.name == "matmul" and all(len(layout.shape) == 2 for layout in rule.call.layouts)
    return ("mm" if plain_product else rule.name).title().replace("_", "") + "Backward0"


# So that a step is one object while anyone holds it. A node keeps its edge, and with that its key, alive.
_nodes: WeakValueDictionary[int, Node] = WeakValueDictionary()


def proxy_of(edge: Edge) -> Node:
    edge = edge.entry if isinstance(edge, Output) else edge
    return _nodes.get(id(edge)) or _nodes.setdefault(id(edge), _node_class(_name_of(edge))(edge))


@attribute
def output_nr(self: Tensor) -> int:
    """Which of its `grad_fn`'s results this tensor is."""
    return getattr(edge_of(self), "position", 0)


class GradientEdge(NamedTuple):
    """Where a tensor's gradient arrives. `grad` and `backward` take one in place of the tensor."""

    node: Node
    output_nr: int
    ownership_token: Any = None  # The type of the tensor.


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Return where a tensor's gradient arrives, which holds none of its values."""
    if (edge := edge_of(tensor)) is None:
        raise RuntimeError(
            "It is not possible to get the gradient edge for a Tensor that does not require gradients"
        )
    return GradientEdge(proxy_of(edge), getattr(edge, "position", 0), tensor._layout.type)


def tensor_at(place: Any) -> Any:
    """Return a tensor whose gradient arrives at a `GradientEdge`. Anything else comes back as it is."""
    if not isinstance(place, GradientEdge):
        return place
    edge, kind = place.node._edge, place.ownership_token
    if isinstance(edge, Leaf):
        if (leaf := edge.tensor()) is None:
            raise RuntimeError("the leaf tensor of this gradient edge no longer exists")
        return leaf
    assert isinstance(edge, Entry)
    if kind is None:
        if isinstance(rule := _rule_of(edge), Derivative):
            kind = rule.call.result_layouts[place.output_nr].type
        elif hasattr(rule, "result_types"):
            kind = rule.result_types[place.output_nr]
        else:
            raise NotImplementedError(f"an edge into {place.node.name()} must come from get_gradient_edge")
    stand_in = alias(functions["zeros"]((), dtype=kind.dtype, device=kind.device).expand(kind.shape))
    stand_in._edge = output_edge(edge, place.output_nr)
    return stand_in
