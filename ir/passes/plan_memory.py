"""Decide which buffers share memory. Needs steps in their final order.

A kernel writes over a buffer that dies with it if it reads each element just where it writes. Inputs
are overwritten only once no step can fail, so that a failed run leaves them whole.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from braze.ir import symbolic
from braze.ir.kernel import Form, HostStep, Kernel, Schedule, Storage, Store, is_fallible, scalars_in_order


@dataclass(frozen=True)
class MemoryPlan:
    """`home` maps each storage to the one whose memory it uses: an input, an output or a temporary."""

    schedule: Schedule
    steps: list[Kernel | HostStep]  # Without the copies that sharing made needless.
    home: dict[Storage, Storage]
    lifetimes: dict[Storage, tuple[int, int]]  # Each temporary home's first and last step.

    def fresh_stores(self, kernel: Kernel) -> list[bool]:
        """Say for each store whether it writes memory that the kernel does not also read."""
        read = {self.home[storage] for storage in kernel.reads}
        return [self.home[store.storage] not in read for store in kernel.stores]

    def offsets(self, sizes: Mapping[str, int], alignment: int) -> tuple[dict[Storage, int], int]:
        """Place the temporaries in one arena. Return their offsets and its size."""
        spans = []
        for storage, lifetime in self.lifetimes.items():
            size = symbolic.evaluate(storage.size, sizes) * storage.dtype.itemsize
            # Sizes that change are rounded up by as much as a quarter, so that the layout seldom does.
            grain = (
                alignment if isinstance(storage.size, int) else max(alignment, 1 << size.bit_length() >> 3)
            )
            spans.append((*lifetime, -(-size // grain) * grain))
        offsets, total = _packed(tuple(spans))
        return dict(zip(self.lifetimes, offsets)), total


def pack(spans: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """Give each (first step, last step, size) an offset, so that those alive together do not overlap."""
    events = [(first, False, number) for number, (first, _, _) in enumerate(spans)]
    events += [(last, True, number) for number, (_, last, _) in enumerate(spans)]
    offsets, top = [0] * len(spans), 0
    gaps: list[tuple[int, int]] = []  # Free ranges, as (begin, end), in order.
    for _, ends, number in sorted(events):
        size = spans[number][2]
        if ends:
            begin, end = offsets[number], offsets[number] + size
            slot = bisect.bisect(gaps, (begin, end))
            if slot < len(gaps) and gaps[slot][0] == end:
                end = gaps.pop(slot)[1]
            if slot and gaps[slot - 1][1] == begin:
                slot -= 1
                begin = gaps.pop(slot)[0]
            if end > begin:
                gaps.insert(slot, (begin, end))
        elif size:
            fitting = [(end - begin, slot) for slot, (begin, end) in enumerate(gaps) if end - begin >= size]
            if not fitting and (not gaps or gaps[-1][1] != top):
                gaps.append((top, top))
            slot = min(fitting)[1] if fitting else len(gaps) - 1
            begin, end = gaps.pop(slot)
            offsets[number], top = begin, max(top, begin + size)
            if end > begin + size:
                gaps.insert(slot, (begin + size, end))
    return offsets, top


_packed = functools.lru_cache(64)(pack)


def overwritable(kernel: Kernel, store: Store) -> list[Storage]:
    """Return the buffers, among those that `store` is computed from, that it could write over."""
    if kernel.copied is not None:
        return [kernel.copied]
    if kernel.form is Form.ATTENTION:
        return []
    if store.storage.pieced and (kernel.overwrites or not symbolic.same(store.storage.size, _points(kernel))):
        return []
    factors = scalars_in_order(x for scalar in kernel.scalars if scalar.op == "dot" for x in scalar.operands)
    elsewhere = {x.storage for x in kernel.loads if x in factors or not symbolic.same(x.index, store.index)}
    own = dict.fromkeys(x.storage for x in scalars_in_order(store.needs) if x.op == "load")
    return [
        storage
        for storage in own
        if storage not in elsewhere
        and storage.dtype.itemsize == store.storage.dtype.itemsize
        and symbolic.same(storage.size, store.storage.size)
    ]


def _points(kernel: Kernel) -> symbolic.Index:
    return symbolic.product(axis.extent for axis in kernel.outer) if kernel.form is Form.MAP else 0


def plan_memory(schedule: Schedule) -> MemoryPlan:
    last_use = {storage: position for position, step in enumerate(schedule.steps) for storage in step.reads}
    last_failure = max(
        (position for position, step in enumerate(schedule.steps) if is_fallible(step)), default=-1
    )
    inputs, outputs = set(schedule.inputs), set(schedule.outputs)
    kept = outputs | (inputs - set(schedule.donated))
    # The first storage in the same memory. An empty one is never written, and is its own.
    origin = {
        storage: storage
        for storage in [*schedule.inputs, *last_use]
        if storage in inputs or symbolic.same(storage.size, 0)
    }
    steps: list[Kernel | HostStep] = []
    for position, step in enumerate(schedule.steps):
        taken: set[Storage] = set()
        stores = (
            [store for store in step.stores if store.storage not in origin]
            if isinstance(step, Kernel)
            else []
        )
        choices = {store: overwritable(step, store) for store in stores if isinstance(step, Kernel)}
        # Outputs choose first, those with least choice first, so that each state keeps its own buffer.
        for store in sorted(stores, key=lambda store: (store.storage not in outputs, len(choices[store]))):
            free = [
                storage
                for storage in choices[store]
                if last_use[storage] == position
                and storage not in kept
                and storage not in taken
                and (origin[storage] not in inputs or position > last_failure)
            ]
            if free:
                source = max(free, key=lambda storage: origin[storage] in inputs)
                taken.add(source)
                origin[store.storage] = origin[source]
        for storage in step.writes:
            origin.setdefault(storage, storage)
        if not (isinstance(step, Kernel) and step.copied in taken):
            steps.append(step)

    owners = {origin.setdefault(storage, storage): storage for storage in schedule.outputs}
    owners.update({storage: storage for storage in inputs})
    home = {storage: owners.get(first, first) for storage, first in origin.items()}
    lifetimes: dict[Storage, tuple[int, int]] = {}
    for position, step in enumerate(steps):
        for storage in step.reads + step.writes:
            place = home.setdefault(storage, storage)
            if place not in inputs and place not in outputs:
                lifetimes[place] = (lifetimes.get(place, (position,))[0], position)
    return MemoryPlan(schedule, steps, home, lifetimes)
