"""Order steps so that a buffer's other readers run before the kernel that could overwrite it.

Otherwise steps keep their order, which follows the program and so frees memory as it would.
"""

from __future__ import annotations

import heapq
from dataclasses import replace

import networkx as nx

from braze.ir.kernel import HostStep, Kernel, Schedule, Storage, awaited, is_fallible
from braze.ir.passes.plan_memory import overwritable


def order(schedule: Schedule) -> Schedule:
    steps = schedule.steps
    needs = nx.DiGraph()
    needs.add_nodes_from(range(len(steps)))
    writers: dict[Storage, list[int]] = {}
    readers: dict[Storage, set[int]] = {}
    for position, step in enumerate(steps):
        needs.add_edges_from((x, position) for storage in awaited(step) for x in writers.get(storage, ()))
        for storage in step.writes:
            writers.setdefault(storage, []).append(position)
        for storage in step.reads:
            readers.setdefault(storage, set()).add(position)

    donated, outputs = set(schedule.donated), set(schedule.outputs)
    fallible = {position for position, step in enumerate(steps) if is_fallible(step)}

    def waits(step: Kernel | HostStep) -> list[set[int]]:
        """The sets of steps that should be down to this one before it runs."""
        if isinstance(step, HostStep):
            return []
        wanted = [step.copied] if step.copied else []
        wanted += [
            x
            for store in step.stores
            if store.storage in outputs
            for x in overwritable(step, store)
            if x in donated
        ]
        return [readers[storage] for storage in wanted] + ([fallible] if donated.intersection(wanted) else [])

    wishes = [waits(step) for step in steps]
    missing = dict(needs.in_degree)
    ready = [position for position, count in missing.items() if not count]
    held_back: list[int] = []
    watching: dict[int, list[int]] = {}
    result: dict[int, None] = {}
    while len(result) < len(steps):
        forced = not ready
        position = heapq.heappop(held_back if forced else ready)
        if position in result:
            continue
        blocker = next((x for others in wishes[position] for x in others if x != position), None)
        if blocker is not None and not forced:
            heapq.heappush(held_back, position)
            watching.setdefault(blocker, []).append(position)
            continue
        result[position] = None
        fallible.discard(position)
        for storage in steps[position].reads:
            readers[storage].discard(position)
        for successor in needs.successors(position):
            missing[successor] -= 1
        for woken in [x for x in needs.successors(position) if not missing[x]] + watching.pop(position, []):
            heapq.heappush(ready, woken)
    return replace(schedule, steps=[steps[position] for position in result])
