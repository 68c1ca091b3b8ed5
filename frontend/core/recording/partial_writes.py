"""Indexed and masked writes to shared memory touch only the elements that they name.

Another process may be writing the rest. Kernels compute where and what to write, and NumPy moves it there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze import ir
from braze.core.recording import host_memory
from braze.core.recording.calls import Call
from braze.core.tensor.layout import Layout
from braze.core.tensor.tensors import Tensor, from_node
from braze.ir import Index, Value
from braze.ir.primitives import elementwise, markers, sources, views
from braze.ir.value import Kind, in_order
from braze.runtime.callers import user_place
from braze.runtime.lazy import Node
from braze.runtime.realize import realize, record, record_picks

# Takes a call's result, the tensor that it updates, and any further inputs.
Part = Callable[..., list[Value]]


def _flat(value: Value) -> Value:
    return value.reshape((value.numel(),))


def _unwrapped(value: Value) -> Value | None:
    """Return the operand whose elements a value passes on in the same order, if it has one."""
    if value.primitive is markers.PICK and value.operands[0].primitive is markers.OVERRIDE:
        return value.operands[0].operands[int(value.attributes["position"])]
    # Between sizes that are equal, but not yet known to be, a trace over symbols leaves a broadcast.
    if value.primitive is views.EXPAND and value.numel() == value.operands[0].numel():
        return value.operands[0]
    return value.operands[0] if value.primitive in (views.RESHAPE, markers.AFTER) else None


def _update(result: Value, target: Value) -> Value | None:
    """Return the scatter or the selection that puts new elements among the target's."""
    same_elements = {target}
    for node in in_order([result], lambda value: value is target):
        if node.kind is Kind.SCATTER and node.operands[0] in same_elements:
            return node
        if node.primitive is elementwise.WHERE and node.operands[2] in same_elements:
            return node
        if (node.operands[0] if node.primitive is elementwise.CAST else _unwrapped(node)) in same_elements:
            same_elements.add(node)
    return None


def _places(result: Value, target: Value) -> list[Value]:
    """Return the row-major position of each element that a scatter names."""
    scatter = _update(result, target)
    assert scatter is not None
    place, *indices = scatter.operands[2:]
    for index, extent in zip(indices, scatter.shape[1:]):
        place = place * extent + index
    return [_flat(place)]


def _places_and_values(result: Value, target: Value) -> list[Value]:
    scatter = _update(result, target)
    assert scatter is not None
    return [*_places(result, target), _flat(scatter.operands[1])]


def _mask_and_result(result: Value, target: Value) -> list[Value]:
    selection = _update(result, target)
    assert selection is not None
    return [selection.operands[0], result]


def _combined_values(result: Value, target: Value, places: Value, first: Value) -> list[Value]:
    """Return the result at `places` alone. `first` gives, for each place, where in that list it first is."""
    first = first.expand(places.shape)

    @functools.cache
    def at_places(value: Value) -> Value:
        if value is not target:
            if (operand := _unwrapped(value)) is not None:
                return at_places(operand)
            if value.kind is Kind.ELEMENTWISE:
                operands = [at_places(operand) for operand in value.operands]
                return Value(value.primitive, operands, places.shape, value.dtype, **value.attributes)
            if value.kind is Kind.SCATTER:
                base, new = at_places(value.operands[0]), _flat(value.operands[1])
                return ir.gather(ir.scatter(base, new, [first], value.attributes["combine"]), [first])
        return ir.gather(_flat(value), [places])

    return [at_places(result)]


@functools.lru_cache(1024)
def _part_of(call: Call, part: Part, more: tuple[Layout, ...]) -> Call:
    count = len(call.layouts)

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        return part(call.run_body(values[:count], numbers, sizes)[0], values[0], *values[count:])

    layouts = (*call.layouts, *more)
    return Call(call.name, (call.body_family, part), body, layouts, call.body_number_types, call.body_sizes)


@functools.lru_cache(1024)
def _first_part(call: Call) -> Part | None:
    inputs = [sources.parameter(layout.shape, layout.dtype) for layout in call.layouts]
    numbers = [sources.number(dtype) for dtype in call.body_number_types]
    result = call.run_body(inputs, numbers, call.body_sizes)[0]
    if (update := _update(result, inputs[0])) is None:
        return None
    if update.kind is not Kind.SCATTER:
        return _mask_and_result
    while (operand := _unwrapped(result)) is not None:
        result = operand
    return _places_and_values if result is update and update.attributes["combine"] is None else _places


class PartialWrite:
    """The call behind a pending node, whose first operand stands in for the tensor to write to."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.signature, Call)
        self.call, self.operands, self.numbers = node.signature, list(node.operands), node.numbers

    def _compute(self, part: Part, *more: Tensor) -> list[Tensor]:
        call = _part_of(self.call, part, tuple([tensor._layout for tensor in more]))
        node = record(call, (*self.operands, *[tensor._cell.node for tensor in more]), self.numbers)
        node.site = user_place()
        nodes = record_picks(node) if call.picks else [node]
        realize(nodes)
        return list(map(from_node, nodes, call.result_layouts))

    def run(self, elements: NDArray[Any]) -> None:
        """Write to `elements`, the target's own."""
        if (part := _first_part(self.call)) is None:
            return
        where, *results = self._compute(part)
        places = host_memory.read(where)
        if part is _places:
            _, firsts, inverse = np.unique(places, return_index=True, return_inverse=True)
            results = self._compute(_combined_values, where, host_memory.from_array(firsts[inverse]))
        values = host_memory.read(results[0])
        if part is _mask_and_result:
            np.copyto(elements, values, where=places)
        elif elements.flags.c_contiguous:
            elements.reshape(-1)[places] = values
        else:
            elements[np.unravel_index(places, elements.shape)] = values
