"""Join many tensors at once, in one native call over their addresses.

Recorded as a call, each count of pieces would need a trace and a plan, and each piece a kernel.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from operator import attrgetter
from types import NoneType
from typing import Any

from braze.core.recording import host_memory
from braze.core.recording.applying import edge_of
from braze.core.recording.overriding import PLAIN_TENSORS
from braze.core.tensor.layout import Layout, checked_type, dense
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Entry, next_rank
from braze.core.tensor.tensors import Tensor, from_node
from braze.runtime import memory
from braze.runtime.lazy import stored_node
from braze.runtime.locks import lock
from braze.runtime.realize import realize
from braze.runtime.settings import counters

# Up to this many pieces are always recorded, to fuse with their neighbours; so are more if some are pending.
FEW, FEW_PENDING = 4, 16

_layout, _node, _starts, _edge, _base = map(
    attrgetter, ("_layout", "_cell.node", "_starts", "_edge", "_base")
)
_buffer, _address = attrgetter("buffer"), attrgetter("address")


class _Rule:
    """The tape's rule for a join, which cuts the gradient up again."""

    result_count = 1

    def __init__(self, name: str, dim: int, layouts: Sequence[Layout], needed: list[int]) -> None:
        self.name, self.dim, self.layouts, self.needed = name, dim, layouts, needed
        self.input_count = len(layouts)

    def backward(self, entry: Entry, gradients: Sequence[Tensor]) -> list[Tensor]:
        (whole,), dim = gradients, self.dim
        parts = (
            whole.unbind(dim)
            if self.name == "Stack"
            else whole.split([x.shape[dim] for x in self.layouts], dim)
        )
        return [parts[position] for position in self.needed]


def joined(tensors: Any, dim: Any, stacks: bool) -> Tensor | None:
    """Return `cat` or `stack` of the tensors, or None if they must be recorded, or refused, as a call."""
    if type(dim) is not int or not PLAIN_TENSORS.issuperset(map(type, tensors)):
        return None
    layouts = [*map(_layout, tensors)]
    first, rank = layouts[0], len(layouts[0].shape) + stacks
    if first.device != "cpu" or not -rank <= dim < rank:
        return None
    dim %= rank
    before, after = first.type.shape[:dim], first.type.shape[dim + (not stacks) :]
    line, widths = math.prod(after) * first.dtype.itemsize, dict.fromkeys(layouts, 0)
    for layout in widths:
        shape = layout.type.shape
        if layout.kind != first.kind or layout.device != "cpu" or (rank > 3 and not layout.contiguous):
            return None  # Images may keep their channels last.
        if shape[:dim] != before or shape[dim + (not stacks) :] != after:
            return None
        widths[layout] = line if stacks else shape[dim] * line
    if not line or not math.prod(before) or (len(tensors) <= FEW_PENDING and _pending_among(tensors)):
        return None
    each = [*map(widths.__getitem__, layouts)]
    result_type = checked_type((*before, sum(each) // line, *after), first.dtype, "cpu")
    sources = tensors
    if not all([layout.contiguous for layout in widths]):
        sources = [
            x if x._layout.contiguous else from_node(host_memory.dense_node(x), dense(x._layout.type))
            for x in tensors
        ]
    result = from_node(
        stored_node(_copied(sources, each, math.prod(before), result_type.nbytes), result_type),
        dense(result_type),
    )
    if modes.grad_enabled and first.dtype.is_floating_point:
        plain = set(map(type, map(_base, tensors))) == {NoneType}
        edges = [*map(_edge if plain else edge_of, tensors)]
        if any(edges):
            entry = result._edge = Entry()
            needed = [position for position, edge in enumerate(edges) if edge is not None]
            entry.rule, entry.edges = (
                _Rule("Stack" if stacks else "Cat", dim, layouts, needed),
                [*filter(None, edges)],
            )
            entry.rank, entry.hooks, entry.saved, entry.versions, entry.numbers = (
                next_rank(),
                None,
                [],
                [],
                (),
            )
    return result


def _pending_among(tensors: Sequence[Tensor]) -> list[Any]:
    nodes = [*filter(None, map(_node, tensors))]
    return [] if all(map(_buffer, nodes)) else [node for node in nodes if node.buffer is None]


def _copied(tensors: Sequence[Tensor], widths: list[int], rows: int, size: int) -> memory.Buffer:
    from braze.runtime.cpu.pool import pool

    while pending := _pending_among(tensors):
        realize(list(dict.fromkeys(pending)))
    target, pack, join = memory.allocate(size), struct.Struct(f"{len(tensors)}q").pack, pool().join
    with lock:
        nodes = [*map(_node, tensors)]
        if not all(nodes):
            nodes = [host_memory.borrowed(tensor)._cell.node for tensor in tensors]
        addresses = [*map(_address, map(_buffer, nodes))]
        if any(map(_starts, tensors)):
            width = tensors[0]._layout.dtype.itemsize
            addresses = [start + x._layout.offset(x._starts) * width for start, x in zip(addresses, tensors)]
        join(pack(*addresses), pack(*widths), len(tensors), rows, target.address)
    counters.kernels_launched += 1
    return target
