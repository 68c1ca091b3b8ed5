"""Join many tensors at once, in one native call over their addresses.

Recorded as a call, each count of pieces would need a trace and a plan, and each piece a kernel.
"""

from __future__ import annotations

import contextlib
import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

from braze.core.recording import host_memory
from braze.core.recording.applying import edge_of
from braze.core.recording.overriding import PLAIN_TENSORS
from braze.core.recording.registry import functions
from braze.core.tensor.layout import Layout, dense, dense_layout
from braze.core.tensor.levels import unwrapped
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Entry, next_rank, output_edge
from braze.core.tensor.tensors import Tensor, from_node
from braze.runtime.locks import lock
from braze.runtime.realize import realize
from braze.runtime.settings import counters

# Up to this many pieces are always recorded, to fuse with their neighbours; so are more if some are pending.
FEW, FEW_PENDING = 4, 16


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


class _Cut:
    """The tape's rule for a tensor that was cut into many views, which joins their gradients."""

    input_count = 1

    def __init__(self, name: str, dim: int, views: Sequence[Tensor], unbinds: bool) -> None:
        self.name, self.dim, self.unbinds = name, dim, unbinds
        self.types, self.result_count = [view._layout.type for view in views], len(views)

    def backward(self, entry: Entry, gradients: Sequence[Tensor | None]) -> list[Tensor]:
        missing = {type for type, gradient in zip(self.types, gradients) if gradient is None}
        zeros = {x: functions["zeros"](x.shape, dtype=x.dtype, device=x.device) for x in missing}
        parts = [zeros[type] if x is None else x for type, x in zip(self.types, gradients)]
        return [functions["stack" if self.unbinds else "cat"](parts, self.dim)]


def _entry(rule: _Rule | _Cut, edges: list[Any]) -> Entry:
    entry = Entry()
    entry.rule, entry.edges, entry.rank = rule, edges, next_rank()
    entry.hooks, entry.numbers, entry.saved, entry.versions = None, (), [], []
    return entry


def track_cut(tensor: Tensor, views: Sequence[Tensor], name: str, dim: int, unbinds: bool) -> None:
    """Give a history to the views that a tensor was cut into."""
    entry = _entry(_Cut(name, dim, views, unbinds), [edge_of(tensor)])
    entry.outputs = [None] * len(views)
    for position, view in enumerate(views):
        view._edge = output_edge(entry, position)


def joined(tensors: Any, dim: Any, stacks: bool, few_pending: int = FEW_PENDING) -> Tensor | None:
    """Return `cat` or `stack` of the tensors, or None if they must be recorded, or refused, as a call."""
    if modes.levels or type(dim) is not int or not PLAIN_TENSORS.issuperset(map(type, tensors)):
        return None
    layouts = [tensor._layout for tensor in tensors]
    first, rank = layouts[0], len(layouts[0].shape) + stacks
    if first.device != "cpu" or not -rank <= dim < rank:
        return None
    dim %= rank
    before, after = first.type.shape[:dim], first.type.shape[dim + (not stacks) :]
    line, plain = math.prod(after) * first.dtype.itemsize, True
    widths = {first: 0} if layouts.count(first) == len(layouts) else dict.fromkeys(layouts, 0)
    for layout in widths:
        shape = layout.type.shape
        if layout.kind != first.kind or layout.device != "cpu" or (rank > 3 and not layout.contiguous):
            return None  # Images may keep their channels last.
        if shape[:dim] != before or shape[dim + (not stacks) :] != after:
            return None
        widths[layout], plain = line if stacks else shape[dim] * line, plain and not layout.steps
    if not line or not math.prod(before) or (len(tensors) <= few_pending and _pending_among(tensors)):
        return None
    each = [widths[first]] * len(layouts) if len(widths) == 1 else [widths[x] for x in layouts]
    result = host_memory.uninitialized(dense_layout((*before, sum(each) // line, *after), first.dtype, "cpu"))
    _copy(tensors if plain else [*map(_contiguous, tensors)], each, math.prod(before), result, plain)
    if modes.grad_enabled and first.dtype.is_inexact:
        tracked = [x for x in tensors if x._edge is not None or x._base is not None]
        if edges := [*filter(None, map(edge_of, tracked))]:
            needed = [position for position, tensor in enumerate(tensors) if tensor._edge is not None]
            result._edge = _entry(_Rule("Stack" if stacks else "Cat", dim, layouts, needed), edges)
    return result


def _contiguous(tensor: Tensor) -> Tensor:
    layout = tensor._layout
    in_place = layout.contiguous and not layout.conjugated
    return tensor if in_place else from_node(host_memory.dense_node(tensor), dense(layout.type))


def _pending_among(tensors: Sequence[Tensor]) -> list[Any]:
    nodes = [x._cell.node or unwrapped(x)._cell.node for x in tensors]
    return [node for node in nodes if node is not None and node.buffer is None]


def _addresses(tensors: Sequence[Tensor]) -> list[int]:
    """Return where each tensor's storage lies. That holds while the caller has the lock."""
    while True:
        with contextlib.suppress(AttributeError):  # From a node that is pending, or from shared memory.
            return [x._cell.node.buffer.address for x in tensors]
        if not (pending := _pending_among(tensors)):
            return [host_memory.borrowed(x)._cell.node.buffer.address for x in tensors]
        realize(list(dict.fromkeys(pending)))


def _copy(tensors: Sequence[Tensor], widths: list[int], rows: int, target: Tensor, plain: bool) -> None:
    pack, join = struct.Struct(f"{len(tensors)}q").pack, _native_join()
    with lock:
        addresses = _addresses(tensors)
        if not plain:
            width = target._layout.dtype.itemsize
            addresses = [start + x._layout.offset(x._starts) * width for start, x in zip(addresses, tensors)]
        join(pack(*addresses), pack(*widths), len(tensors), rows, target._cell.node.buffer.address)
    counters.kernels_launched += 1


@functools.cache
def _native_join() -> Any:
    from braze.runtime.cpu.pool import pool  # It loads LLVM.

    return pool().join
