"""Apply a call to tensors: record its node, wrap its results, and put it on the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from braze import ir
from braze.core.recording import host_memory
from braze.core.recording.calls import Call
from braze.core.recording.derivative import Derivative, derivative_of
from braze.core.recording.packing import Packed
from braze.core.recording.saving import Held
from braze.core.tensor.layout import Layout, read_through, write_through
from braze.core.tensor.levels import outermost, wrapped_like, wrapping
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Edge, Entry, next_rank, output_edge
from braze.core.tensor.tensors import Cell, Tensor, alias, from_node
from braze.ir import Index, Value
from braze.runtime import realize as runtime
from braze.runtime.bounded import remember
from braze.runtime.callers import user_place
from braze.runtime.lazy import Node, this_thread
from braze.runtime.realize import realize, record_picks

_VALUE, _MEMORY = Held.VALUE, Held.MEMORY  # Looking up an enum's member is slow.
_new = object.__new__


def apply(
    call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...], originals: Sequence[Tensor] | None = None
) -> Any:
    """Return the call's result, packed as its composite returned it.

    If the tensors stand in for `originals` in shared memory, it is those that the tape saves.
    """
    operands: tuple[Node, ...] = ()
    starts: tuple[int, ...] = ()
    edges: Any = None
    needs, bit = 0, 1
    for tensor in tensors:
        if (node := tensor._cell.node) is None:
            level = outermost(tensors)
            return (
                _apply_to_shared(call, tensors, numbers)
                if level is None
                else level.apply(call, tensors, numbers)
            )
        operands += (node,)
        if tensor._starts:
            starts += tensor._starts
        edge = tensor._edge
        if tensor._base is not None and tensor._base._edge is not tensor._base_edge and modes.grad_enabled:
            edge = edge_of(tensor)
        if edge is not None:
            if edges is None:
                edges = []
            edges.append(edge)
            needs |= bit
        bit += bit
    derivative = None
    if needs and modes.grad_enabled:
        derivative = call.derivatives.get(needs) or derivative_of(call, needs)
    if derivative is not None:
        recorded = derivative.call
    else:
        recorded = call.with_weights(x) if call.multiplies and (x := _weights_among(tensors)) else call
    if call.index_checks:
        host_memory.check_indices(call, tensors)
    # This is `record` and then `from_node`, written out: every call comes this way.
    log = this_thread.pending.log
    if len(log) >= runtime.PENDING_NODES:
        runtime.cut_before(recorded)
    node = Node()
    node.signature = recorded
    node.operands = operands
    node.numbers = starts + numbers
    node.buffer = None
    log.append(ref(node))
    if call.fallible:
        node.site = user_place()
    if recorded.picks:
        results = [*map(from_node, record_picks(node), recorded.result_layouts)]
    else:
        result = _new(Tensor)
        result._cell = result._counter = cell = Cell()
        cell.node = node
        cell.version = 0
        result._layout = recorded.layout
        result._starts = ()
        result._edge = result._base = None
        if derivative is None and call.pack is None:
            return result
        results = [result]
    if derivative is not None:
        track(derivative, edges, originals or tensors, numbers, results)
    return results[0] if call.pack is None else call.pack(results)


def _weights_among(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    weights: tuple[int, ...] = ()
    for position, tensor in enumerate(tensors):
        owner = tensor if tensor._base is None else tensor._base
        if owner._is_parameter and tensor._cell.node.buffer is not None:
            weights += (position,)
    return weights


def track(
    derivative: Derivative,
    edges: list[Edge],
    tensors: Sequence[Tensor],
    numbers: tuple[Any, ...],
    results: Sequence[Tensor],
) -> None:
    entry = Entry()
    entry.rule = derivative
    entry.edges = edges
    entry.numbers = numbers
    entry.rank = next_rank()
    entry.hooks = None
    entry.saved = saved = []
    entry.versions = versions = []
    for position, held in derivative.holding:
        count = derivative.input_count
        tensor = tensors[position] if position < count else results[position - count]
        if held is _VALUE:
            tensor = frozen(tensor)
        elif held is _MEMORY:
            # Always so for a result: the tensor itself would close a reference cycle.
            original, tensor = tensor, alias(tensor)
            tensor._edge = original._edge
        saved.append(tensor)
        versions.append(tensor._counter.version)
    if saved:
        if modes.saved_hooks is not None:
            for slot in derivative.unguarded:
                saved[slot] = frozen(saved[slot])
            entry.saved = Packed(saved, derivative.name)
        else:
            for slot in derivative.unguarded:
                saved.append(frozen(saved[slot]))
    if derivative.result_count == 1:
        results[0]._edge = entry
        return
    entry.outputs = [None] * len(results)
    for position, differentiable in enumerate(derivative.call.differentiable):
        if differentiable:
            results[position]._edge = output_edge(entry, position)


def frozen(tensor: Tensor) -> Tensor:
    """Return a stand-in with the tensor's history, which later writes to the tensor do not reach."""
    if (node := tensor._cell.node) is not None:
        copy = from_node(node, tensor._layout)
        copy._starts = tensor._starts
    elif (found := wrapping(tensor._cell)) is not None:
        copy = wrapped_like(tensor, found.frozen(tensor))
    else:
        copy = host_memory.private_copy(tensor)
    copy._edge = tensor._edge if tensor._base is None else edge_of(tensor)
    return copy


def track_only(
    call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...], results: Sequence[Tensor]
) -> None:
    """Give `results` the history of a call whose values came about another way, as views' do."""
    edges = [edge_of(tensor) for tensor in tensors]
    needs = sum(1 << position for position, edge in enumerate(edges) if edge is not None)
    if needs and (derivative := derivative_of(call, needs)) is not None:
        track(derivative, [edge for edge in edges if edge is not None], tensors, numbers, results)


def edge_of(tensor: Tensor) -> Edge | None:
    """Return a tensor's edge. A view whose base was written to rebuilds its history from the base."""
    base = tensor._base
    if base is not None and base._edge is not tensor._base_edge:
        tensor._base_edge, tensor._edge = base._edge, None
        call = storage_call("as_strided", base._layout, tensor._layout, None)
        track_only(call, [base], base._starts + tensor._starts, [tensor])
    return tensor._edge


_storage_calls: dict[Any, Call] = {}


def storage_call(name: str, base: Layout, view: Layout, written: Layout | None) -> Call:
    """Relate two tensors through the storage they share, for the tape.

    The call takes the base and returns the view or, given a tensor `written` through the view, the new base.
    """
    if call := _storage_calls.get((base, view, written)):
        return call

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        more_numbers, more_sizes = iter(numbers), iter(sizes)
        base_steps, view_steps = base.bound(more_numbers, more_sizes), view.bound(more_numbers, more_sizes)
        root = write_through(ir.full(list(more_sizes), 0, base.root.dtype), values[0], base_steps)
        if written is None:
            return [read_through(root, view_steps)]
        return [read_through(write_through(root, values[1], view_steps), base_steps)]

    call = Call(
        name,
        (name, base.family, view.family, len(base.root.shape)),
        body,
        [base] if written is None else [base, written],
        [ir.dtypes.int64] * len(base.start_strides + view.start_strides),
        base.sizes + view.sizes + base.root.shape,
    )
    remember(_storage_calls, (base, view, written), call)
    return call


_relaid_calls: dict[Any, Call] = {}


def _apply_to_shared(call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> Any:
    """Shared memory may change unseen: copy what the call reads, or run it at once if that moves less."""
    read = sum([x._layout.type.nbytes for x in tensors if host_memory.is_shared(x._cell)])
    if read > host_memory.SNAPSHOT_BYTES and read > sum(result.nbytes for result in call.results):
        stand_ins = [_standing_in(host_memory.borrowed(tensor), tensor) for tensor in tensors]
        result = apply(call, stand_ins, numbers, tensors)
        nodes = [tensor._cell.node for tensor in flattened(result)]
        realize(list(dict.fromkeys(nodes + _fellow_results(nodes[0]))))
        return result
    copies = [*map(snapshot, tensors)]
    if (layouts := (*[tensor._layout for tensor in copies],)) != call.layouts:
        if (call, layouts) not in _relaid_calls:
            arguments = (call.body_number_types, call.body_sizes, call.keeps_layout, None, call.saves)
            relaid = Call(call.name, call.body_family, call.body, layouts, *arguments)
            relaid.pack = call.pack
            remember(_relaid_calls, (call, layouts), relaid)
        call = _relaid_calls[call, layouts]
    return apply(call, copies, numbers, tensors)


def _fellow_results(node: Node) -> list[Node]:
    """Return the other results of the call just made. Residuals among them are held by the tape alone."""
    if node.signature.position is None:
        return []
    recent = [reference() for reference in this_thread.pending.log[-len(node.operands[0].signature.picks) :]]
    return [other for other in recent if other is not None and other.operands == node.operands]


def _standing_in(stand_in: Tensor, tensor: Tensor) -> Tensor:
    stand_in._counter, stand_in._edge = tensor._counter, edge_of(tensor)
    return stand_in


def snapshot(tensor: Tensor) -> Tensor:
    """Return a stand-in with the tensor's history and version, whose memory is private."""
    return _standing_in(frozen(tensor), tensor)


def flattened(result: Any) -> list[Tensor]:
    items = result if isinstance(result, (tuple, list)) else [result]
    return [item for item in items if item is not None]
