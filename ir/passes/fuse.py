"""Merge kernels that can share their loops, and drop the buffers that only one kernel touches.

Needs lowered kernels in dependency order. Each kernel in turn joins a producer, or a sibling that
reads the same input. Groups keep a dependency order throughout, so no merge can close a cycle.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import networkx as nx

from braze.ir import notes, symbolic
from braze.ir.kernel import (
    Form,
    HostStep,
    Kernel,
    Scalar,
    Scalars,
    Schedule,
    Storage,
    count,
    dot_of,
    new_axis,
    scalars_in_order,
    title_of,
)
from braze.ir.symbolic import Axis, Index, exact_quotient, hint, same

FUSABLE_FORMS = (Form.MAP, Form.REDUCE, Form.DOT)
MOST_SCALARS = 160
MOST_BUFFERS = 24
RECENT_SIBLINGS = 4
# Several passes over a row pay only while the row stays in cache and the rows can share out the threads.
CACHED_ROW = 1 << 15
LONGEST_ROW = 1 << 20
FEWEST_ROWS = 4
FEWEST_COLUMNS = 256


def fuse(schedule: Schedule) -> Schedule:
    # Merging contracts two nodes into the first, whose `step` and `position` then stand for both.
    groups = schedule.dependencies()
    nx.set_node_attributes(groups, {node: node for node in groups}, "position")
    merged_into: dict[int, int] = {}

    def group_of(node: int) -> int:
        while node in merged_into:
            node = merged_into[node]
        return node

    writers: dict[Storage, list[int]] = {}
    readers: dict[Storage, list[int]] = {}
    for node, step in enumerate(schedule.steps):
        candidates = [
            (x, storage) for storage in step.reads for x in writers.get(storage, ()) if not storage.pieced
        ]
        candidates.sort(key=lambda pair: -groups.nodes[group_of(pair[0])]["position"])
        candidates += [
            (x, storage) for storage in step.reads for x in readers.get(storage, [])[-RECENT_SIBLINGS:]
        ]
        for storage in step.writes:
            writers.setdefault(storage, []).append(node)
        for storage in step.reads:
            readers.setdefault(storage, []).append(node)
        for candidate, storage in candidates:
            earlier, later = group_of(candidate), group_of(node)
            if earlier == later:
                continue
            if (refusal := _try_merge(groups, earlier, later, storage, schedule.scalars)) is None:
                merged_into[later] = earlier
            elif candidate in writers.get(storage, ()) and (listener := notes.listener.get()):
                listener.refusals.append((storage, step.writes, refusal))

    remaining = sorted(groups.nodes.values(), key=lambda group: group["position"])
    needed = set(schedule.outputs)
    steps: list[Kernel | HostStep] = []
    for group in reversed(remaining):
        step = group["step"]
        if isinstance(step, Kernel) and step.check is None:
            step = replace(step, stores=tuple(store for store in step.stores if store.storage in needed))
            if not step.stores:
                continue
        needed.update(step.reads)
        steps.append(step)
    return replace(schedule, steps=steps[::-1])


def _why_alone(step: Kernel | HostStep) -> str | None:
    if isinstance(step, HostStep):
        return (
            "a host step runs in NumPy, between kernels"
            if type(step) is HostStep
            else f"a {title_of(step)} has loops of its own"
        )
    if step.check is not None:
        return "a check must pass before the kernels after it run"
    if step.form not in FUSABLE_FORMS:
        return f"{step.form.value} kernels have loops of their own"
    return None if step.copied is None else "a plain copy stays alone, so that sharing memory can drop it"


def _try_merge(
    groups: nx.DiGraph, earlier: int, later: int, storage: Storage, scalars: Scalars
) -> str | None:
    """Return the reason if the two stay apart."""
    data = groups.nodes
    begin, end = data[earlier]["position"], data[later]["position"]
    if begin > end:
        return "the reader has joined a kernel that runs earlier"
    first, second = data[earlier]["step"], data[later]["step"]
    if refusal := _why_alone(first) or _why_alone(second):
        return refusal
    assert isinstance(first, Kernel) and isinstance(second, Kernel)
    if second.form is Form.DOT:
        return "a matrix product starts a kernel of its own, which reads its operands from memory"
    producers = [x for x in groups.predecessors(later) if x != earlier]
    if second.overwrites and any(
        isinstance(step := data[x]["step"], Kernel) and step.copied in first.reads
        for x in groups.predecessors(later)
    ):
        return "the first reads a buffer that the second may then update in place"
    if all(data[x]["position"] < begin for x in producers):
        position = begin
    elif all(data[x]["position"] > end for x in groups.successors(earlier) if x != later):
        position = end
    else:
        return "other kernels must run between the two"
    if isinstance(merged := _merged(first, second, storage, scalars), str):
        return merged
    data[earlier].update(step=merged, position=position)
    groups.add_edges_from(
        [(x, earlier) for x in producers] + [(earlier, x) for x in groups.successors(later)]
    )
    groups.remove_node(later)
    return None


def _index_of(kernel: Kernel, storage: Storage) -> Index | None:
    return next((access.index for access in reversed(kernel.accesses) if access.storage is storage), None)


def _fastest_first(kernel: Kernel, index: Index) -> list[Axis] | None:
    strides = {axis: kernel.stride(index, axis) for axis in kernel.axes}
    if any(stride is None for stride in strides.values()):
        return None
    moving = {
        axis: abs(hint(stride))
        for axis, stride in strides.items()
        if stride is not None and not same(stride, 0)
    }
    return sorted(moving, key=moving.__getitem__)


@dataclass(frozen=True)
class _Piece:
    """A factor that two axes have in common."""

    first: Axis
    second: Axis
    extent: Index


def _common_pieces(first: Sequence[Axis], second: Sequence[Axis]) -> list[_Piece] | None:
    """Factor two lists of axes, fastest first, into the same extents: (6, 4) and (2, 12) give (2, 3, 4)."""
    pieces = []
    left = [[axis, axis.extent] for axis in reversed(first)]
    right = [[axis, axis.extent] for axis in reversed(second)]
    while left and right:
        one, other = left[-1], right[-1]
        extent = one[1] if hint(one[1]) <= hint(other[1]) else other[1]  # type: ignore[arg-type]
        pieces.append(_Piece(one[0], other[0], extent))  # type: ignore[arg-type]
        for stack in (left, right):
            if (rest := exact_quotient(stack[-1][1], extent)) is None:  # type: ignore[arg-type]
                return None
            stack[-1][1] = rest
            if same(rest, 1):
                stack.pop()
    return None if left or right else pieces


def _align(first: Kernel, second: Kernel, storage: Storage) -> list[_Piece] | None:
    """Pair the axes of two kernels so that they touch `storage` in step. Unpaired axes are inner ones."""
    indices = _index_of(first, storage), _index_of(second, storage)
    if indices[0] is None or indices[1] is None:
        return None
    one, other = _fastest_first(first, indices[0]), _fastest_first(second, indices[1])
    if one is None or other is None or (pieces := _common_pieces(one, other)) is None:
        return None
    rest = [
        [axis for axis in reversed(x.axes) if axis not in used] for x, used in ((first, one), (second, other))
    ]
    if storage not in first.writes and (rest[0] or rest[1]):
        return None  # Siblings gain only from an input that is as large as their loops.
    if first.form is Form.DOT:
        return None if rest[1] else pieces
    if rest[0] and rest[1]:
        more = _common_pieces(*rest)
        if more is None or not all(
            x.form is Form.MAP or set(r) <= set(x.inner) for x, r in zip((first, second), rest)
        ):
            return None
        return pieces + more if first.inner or second.inner else None
    for kernel, partner, unpaired in ((first, second, rest[0]), (second, first, rest[1])):
        if unpaired and (set(unpaired) != set(kernel.inner) or partner.inner):
            return None
    return pieces


def _joined(pieces: Sequence[_Piece], values: Sequence[Index], side: str) -> dict[Axis, Index]:
    """Write each axis of one side in terms of its pieces."""
    result: dict[Axis, Index] = {}
    for piece, value in zip(reversed(pieces), reversed(values)):
        axis = getattr(piece, side)
        result[axis] = result.get(axis, 0) * piece.extent + value
    return result


def _unsplit_values(pieces: Sequence[_Piece]) -> Iterator[Index]:
    """Write each piece in terms of the first kernel's axis that it is part of."""
    for axis, group in itertools.groupby(pieces, lambda piece: piece.first):
        yield from reversed(symbolic.unravel(axis.index, tuple(piece.extent for piece in group)[::-1]))


def _merged(first: Kernel, second: Kernel, storage: Storage, scalars: Scalars) -> Kernel | str:
    epilogue = first.form is Form.DOT
    if epilogue and (second.form is not Form.MAP or storage not in first.writes):
        return "only elementwise work can follow a matrix product in its kernel"
    if len({*first.reads, *first.writes, *second.reads, *second.writes} - {storage}) > MOST_BUFFERS:
        return "together they would touch too many buffers"
    if len(first.scalars) + len(second.scalars) > MOST_SCALARS:
        return "together they would have too many operations"
    if second.overwrites and not set(first.writes).isdisjoint(second.writes):
        return "the second writes over a part of the result of the first"
    if (pieces := _align(first, second, storage)) is None:
        return "their loops do not visit the same elements in step"
    if (
        first.inner
        and second.inner
        and any((x.first in first.inner) != (x.second in second.inner) for x in pieces)
    ):
        return "they reduce along different dimensions"

    outer, inner = first.outer, first.inner
    if epilogue:
        values = list(_unsplit_values(pieces))
    else:
        axes = [x.first if same(x.extent, x.first.extent) else new_axis(x.extent) for x in pieces]
        values = [axis.index for axis in axes]
        folded = {axis for axis, x in zip(axes, pieces) if x.first in first.inner or x.second in second.inner}
        parts = {old: [new for new, x in zip(axes, pieces) if x.first is old][::-1] for old in first.axes}
        ordered = [new for old in first.axes for new in parts[old] or [old]]
        unpaired = [axis for axis in second.inner if all(x.second is not axis for x in pieces)]
        inner = tuple([axis for axis in ordered if axis in folded or axis in first.inner] + unpaired)
        outer = tuple(axis for axis in ordered if axis not in inner)
        if any(len(own) > 1 for own in parts.values()):
            first = first.rewritten(scalars, _joined(pieces, values, "first"))

    written = {store.storage: store for store in first.stores}
    mismatched = []

    def forward(scalar: Scalar) -> Scalar:
        if scalar.op != "load" or (store := written.get(scalar.storage)) is None:
            return scalar
        if scalar.storage.pieced or scalar.operands or not same(scalar.index, store.index):
            mismatched.append(scalar)
        return store.value

    second = second.rewritten(scalars, _joined(pieces, values, "second"), forward)
    form = Form.DOT if epilogue else Form.REDUCE if inner else Form.MAP
    merged = Kernel(form, outer, inner, first.stores + second.stores, first.overwrites or second.overwrites)
    if mismatched:
        return "the second reads elements other than the one that the first has just computed"
    return merged if _stays_fast(merged) else "one kernel would use the cache or the threads badly"


def _transposes(kernel: Kernel) -> bool:
    """Whether full-size accesses run along different axes. Only a map has tiles to make that cheap."""
    whole = [x.index for x in kernel.accesses if kernel.axes_of(x.index).issuperset(kernel.axes)]
    return len({axis for index in whole for axis in kernel.axes if kernel.stride(index, axis) == 1}) > 1


def _stays_fast(kernel: Kernel) -> bool:
    if kernel.form is Form.DOT:
        factors = scalars_in_order(dot_of(kernel).operands)
        strides = [kernel.stride(x.index, kernel.outer[-1]) for x in kernel.accesses if x not in factors]
        return all(isinstance(stride, int) and stride in (0, 1) for stride in strides)
    row, rows = hint(count(kernel.inner)), hint(count(kernel.outer))
    if row * rows <= CACHED_ROW:
        return True
    if any(kernel.per_element(store) for store in kernel.stores) and _transposes(kernel):
        return False
    if len(kernel.passes) == 1:
        return True
    if any(kernel.stride(x.index, axis) == 1 for x in kernel.loads for axis in kernel.inner):
        return row <= LONGEST_ROW and rows >= FEWEST_ROWS
    return row <= CACHED_ROW and rows >= FEWEST_COLUMNS
