"""Walk the tape backward, recording one node for each call, so that both passes fuse as one graph.

Gradients travel as bare nodes, which are cheap, or as tensors if they have a history, are sparse, or are
under a transform.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any
from weakref import ref

from braze.core.recording import host_memory
from braze.core.recording.applying import apply, flattened, snapshot
from braze.core.recording.calls import Call
from braze.core.recording.derivative import Derivative
from braze.core.recording.packing import Packed
from braze.core.recording.writes import assign
from braze.core.tensor.constants import strided
from braze.core.tensor.layout import Layout, dense
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Edge, Entry, Leaf, Output, next_rank, output_edge, parents_of
from braze.core.tensor.tensors import Tensor, alias, from_node
from braze.ir import full
from braze.runtime.lazy import Node, TensorType
from braze.runtime.realize import record, record_picks, settle

FREED = (
    "Trying to backward through the graph a second time, but its saved tensors have been freed. "
    "Pass retain_graph=True to the first backward() or autograd.grad()."
)


class _Latest(threading.local):
    gradient: ref[Node] | None = None
    running: Any = None


_latest = _Latest()
# Set while tracing: stands in for the step of each entry, given the entry, its gradient and `create_graph`.
traced_step: Callable[[Entry, Any, bool], Sequence[Any]] | None = None


def running_pass() -> tuple[Sequence[Edge], set[Edge] | None, dict[Any, Any]]:
    """Return this thread's innermost backward pass: its roots, what it wants, and what to call at its end."""
    return _latest.running  # type: ignore[no-any-return]


def as_tensor(gradient: Any) -> Tensor:
    if isinstance(gradient, Tensor):
        return gradient
    return from_node(gradient, dense(gradient.signature.type))


def _carried(gradient: Tensor, create_graph: bool) -> Any:
    return gradient if create_graph or gradient.layout is not strided else host_memory.dense_node(gradient)


def _typed_call(type: TensorType, name: str) -> Call:
    layout = dense(type)
    if name not in layout.views:
        if name == "accumulate":
            call = Call(name, name, lambda values, *_: [values[0] + values[1]], [layout, layout])
        else:
            family = (name, type.dtype, type.shape)
            call = Call(name, family, lambda *_: [full(type.shape, 1, type.dtype)], [], device=type.device)
        layout.views[name] = call
    found: Call = layout.views[name]
    return found


def unit_seed(layout: Layout) -> Node:
    """Return the gradient of a one-element tensor by itself."""
    return record(layout.views.get("seed") or _typed_call(layout.type, "seed"), (), ())


def check_version(tensor: Tensor, version: int, name: str) -> None:
    if tensor._counter.version != version:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace operation: "
            f"a {tensor.dtype} tensor of shape {list(tensor.shape)}, saved by {name}, "
            f"is at version {tensor._counter.version}; expected version {version} instead."
        )


def saved_tensors(entry: Entry, unguarded: Sequence[int] = ()) -> list[Any]:
    """Return what an entry saved, or raise if that is gone."""
    if entry.saved is None:
        raise RuntimeError(FREED)
    if isinstance(entry.saved, Packed):
        return entry.saved.unpack()
    tensors = entry.saved[: len(entry.versions)]
    old_values = dict(zip(unguarded, entry.saved[len(tensors) :]))
    for slot, (tensor, version) in enumerate(zip(tensors, entry.versions)):
        if (old := old_values.get(slot)) is not None:
            if tensor._counter.version != version or tensor._layout.type is not old._layout.type:
                tensors[slot] = old
        elif tensor is not None:
            check_version(tensor, version, entry.rule.name)
    return list(tensors)


def _dead_ends(roots: Sequence[Edge], wanted: set[Edge]) -> set[Edge]:
    """Return the edges from which none of `wanted` can be reached, not counting an edge itself."""
    parents: dict[Edge, Sequence[Edge]] = {}
    stack = list(roots)
    while stack:
        edge = stack.pop()
        if edge not in parents:
            parents[edge] = parents_of(edge)
            stack += parents[edge]
    ends: set[Edge] = set()
    for edge in sorted(parents, key=lambda edge: -edge.rank):
        # A rule that finds its edges only when it runs may lead anywhere.
        if type(edge) is Entry and hasattr(edge.rule, "finds_edges"):
            continue
        if all(parent in ends and parent not in wanted for parent in parents[edge]):
            ends.add(edge)
    return ends


def run_backward(
    roots: Sequence[Edge],
    seeds: Sequence[Any],
    retain_graph: bool,
    create_graph: bool,
    wanted: set[Edge] | None = None,
) -> dict[Edge, Any]:
    """Return the gradients of the `wanted` edges or, with None, add each leaf's to its `.grad`."""
    if _latest.gradient is not None and (latest := _latest.gradient()) is not None and latest.buffer is None:
        # Without this, a loop that never reads a value would grow one graph for ever.
        del latest
        _latest.gradient = None
        settle()
    dead_ends = set() if wanted is None else _dead_ends(roots, wanted)
    # Entries that this pass records for itself, and that no gradient's history needs, are not retained.
    retained_rank = next_rank() if retain_graph and not create_graph else 0
    captured: dict[Edge, Any] = {}
    gradients: dict[Edge, Any] = {}
    queue: list[tuple[int, Edge]] = []
    outer_mode, modes.grad_enabled = modes.grad_enabled, create_graph
    create_graph = create_graph or bool(modes.levels)  # From here on it says that gradients are tensors.
    at_end: dict[Any, Any] = {}
    outer_pass, _latest.running = _latest.running, (roots, wanted, at_end)
    try:
        edges, flowing = roots, seeds
        while True:
            for edge, gradient in zip(edges, flowing):
                if gradient is None:
                    continue
                if edge not in gradients:
                    gradients[edge] = gradient
                    heappush(queue, (edge.rank, edge))
                elif isinstance(gradient, Tensor) or isinstance(gradients[edge], Tensor):
                    gradients[edge] = _carried(as_tensor(gradients[edge]) + as_tensor(gradient), create_graph)
                else:
                    add = _typed_call(gradient.signature.type, "accumulate")
                    gradients[edge] = record(add, (gradients[edge], gradient), ())
            if not queue:
                for finish in at_end.values():
                    finish()
                return captured
            edge = heappop(queue)[1]
            gradient = gradients.pop(edge)
            edges = flowing = ()
            if wanted is None:
                if edge.hooks:
                    gradient = _run_hooks(edge.hooks, gradient, create_graph, True)
            else:
                ends = edge in dead_ends or type(edge) is Leaf
                if edge.hooks and (edge in wanted or not ends):
                    gradient = _run_hooks(edge.hooks, gradient, create_graph, False)
                if edge in wanted:
                    captured[edge] = gradient
                if ends:
                    continue
            if type(edge) is Entry:
                rule = edge.rule
                if traced_step is not None:
                    flowing = traced_step(edge, gradient, create_graph)
                elif type(rule) is Derivative and rule.result_count == 1 and not create_graph:
                    flowing = _usual_step(edge, rule, gradient)  # `step`, without the cost of calling it.
                else:
                    flowing = step(edge, gradient, create_graph)
                edges = edge.edges
                if edge.saved and (not retain_graph or (retained_rank and edge.rank < retained_rank)):
                    edge.saved = None
            elif type(edge) is Output:
                if edge.entry not in gradients:
                    gradients[edge.entry] = [None] * edge.entry.rule.result_count
                    heappush(queue, (edge.entry.rank, edge.entry))
                gradients[edge.entry][edge.position] = gradient
            elif type(edge) is Leaf and (tensor := edge.tensor()) is not None:
                accumulate(tensor, gradient)
    finally:
        modes.grad_enabled, _latest.running = outer_mode, outer_pass


def step(entry: Entry, gradient: Any, create_graph: bool) -> Sequence[Any]:
    """Return the gradients of an entry's edges. One with several results takes a list of theirs."""
    rule = entry.rule
    if type(rule) is Derivative and rule.result_count == 1 and not create_graph:
        return _usual_step(entry, rule, gradient)
    return _general_step(entry, gradient if rule.result_count > 1 else [gradient], create_graph)


def _usual_step(entry: Entry, rule: Derivative, gradient: Node) -> Sequence[Node]:
    if not rule.changed:
        return (gradient,) * len(entry.edges)
    saved = entry.saved
    if type(saved) is not list:
        return _general_step(entry, [gradient], False)
    operands: tuple[Node, ...] = (gradient,)
    starts: tuple[int, ...] = ()
    position = 0  # Counting is quicker than `zip` for the one or two tensors that are saved.
    for layout in rule.saved_layouts:
        tensor = saved[position]
        node = tensor._cell.node
        if (
            node is None
            or tensor._layout is not layout
            or tensor._counter.version != entry.versions[position]
        ):
            return _general_step(entry, [gradient], False)
        operands += (node,)
        starts += tensor._starts
        position += 1  # noqa: SIM113
    call = rule.usual or rule.usual_call()
    node = record(call, operands, starts + entry.numbers)
    computed = record_picks(node) if call.picks else [node]
    return _with_unchanged(rule, computed, gradient) if rule.passes_on else computed


def _with_unchanged(rule: Derivative, computed: list[Any], gradient: Any) -> list[Any]:
    return [gradient if same else computed.pop(0) for same in rule.unchanged]


def _general_step(entry: Entry, gradients: list[Any], create_graph: bool) -> list[Any]:
    rule = entry.rule
    tensors = [None if gradient is None else as_tensor(gradient) for gradient in gradients]
    results = _derived(entry, rule, tensors) if type(rule) is Derivative else rule.backward(entry, tensors)
    return [x if x is None else _carried(x, create_graph) for x in results]


def _derived(entry: Entry, rule: Derivative, gradients: list[Tensor | None]) -> list[Any]:
    if not rule.changed:
        return gradients * len(entry.edges)
    arguments = [gradient for gradient in gradients if gradient is not None]
    for position, tensor in zip(rule.saved, saved_tensors(entry, rule.unguarded)):
        if position >= rule.input_count and rule.call.differentiable[position - rule.input_count]:
            tensor = alias(tensor)
            tensor._edge = output_edge(entry, position - rule.input_count)
        arguments.append(snapshot(tensor) if host_memory.is_shared(tensor._cell) else tensor)
    present = tuple(gradient is not None for gradient in gradients)
    call = rule.backward_call(present, tuple(tensor._layout for tensor in arguments))
    call.pack = call.pack or (lambda results: results[: len(call.results)])
    return _with_unchanged(rule, flattened(apply(call, arguments, entry.numbers)), gradients[0])


def _run_hooks(hooks: dict[Any, Callable[..., Any]], gradient: Any, create_graph: bool, retains: bool) -> Any:
    tensor = as_tensor(gradient)
    for key, hook in list(hooks.items()):
        if key != "retain" and (replacement := hook(tensor)) is not None:
            if (replacement.shape, replacement.dtype) != (tensor.shape, tensor.dtype):
                raise RuntimeError(
                    f"a hook changed a gradient from {tensor.dtype} {list(tensor.shape)} "
                    f"to {replacement.dtype} {list(replacement.shape)}"
                )
            tensor = replacement
    result = _carried(tensor, create_graph)
    if retains and "retain" in hooks and (owner := hooks["retain"]()) is not None:
        accumulate(owner, result)
    return result


def accumulate(tensor: Tensor, gradient: Any, hooked: bool = True) -> None:
    """Add a gradient to `tensor.grad`: in place, unless it has a history to keep."""
    if type(edge := tensor._edge) is Leaf and edge.node is not None and hooked:
        edge.node.accumulate(tensor, gradient)
        return
    old = tensor._grad
    if isinstance(gradient, Tensor):
        tensor._grad = gradient.clone() if old is None else old + gradient
    elif old is None:
        tensor._grad = from_node(gradient, dense(gradient.signature.type))
        _latest.gradient = ref(gradient)
    elif old.layout is not strided:
        tensor._grad = as_tensor(gradient) + old
    elif old._layout.steps or old._cell.node is None:
        assign(old, old + as_tensor(gradient), "backward", fresh=True)
    else:
        cell = old._cell
        node = record(_typed_call(old._layout.type, "accumulate"), (cell.node, gradient), ())
        node.previous = ref(cell.node)
        cell.node = node
        old._counter.version += 1
        _latest.gradient = ref(node)
    if type(edge) is Leaf:
        for hook in list(edge.after_hooks.values()):
            hook(tensor)
