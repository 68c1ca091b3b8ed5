"""Order steps so that a buffer's other readers run before the kernel that could overwrite it.

A step that frees more memory than it takes runs as soon as it can. Otherwise steps keep their order.
"""

from __future__ import annotations

import heapq
from dataclasses import replace

from braze.ir.kernel import HostStep, Kernel, Schedule, Storage, is_fallible
from braze.ir.passes.plan_memory import overwritable
from braze.ir.symbolic import hint


def _bytes(storage: Storage) -> int:
    return hint(storage.size) * storage.dtype.itemsize


def order(schedule: Schedule) -> Schedule:
    steps, needs = schedule.steps, schedule.dependencies()
    readers: dict[Storage, set[int]] = {}
    for position, step in enumerate(steps):
        for storage in step.reads:
            readers.setdefault(storage, set()).add(position)

    donated, outputs = set(schedule.donated), set(schedule.outputs)
    lasting = outputs.union(schedule.inputs)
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
    # As bits: each step, and all that it needs.
    closure = [1 << position for position in range(len(steps))]
    for position in range(len(steps)):
        for needed in needs.predecessors(position):
            closure[position] |= closure[needed]
    result: dict[int, None] = {}
    watching: dict[int, list[int]] = {}
    missing = dict(needs.in_degree)

    def blocker(position: int, waiting: int) -> int | None:
        """A step that should run before this one and can, since it needs none of the `waiting` steps."""
        for wish in wishes[position]:
            others = wish - {position}
            if others and not any(closure[other] & waiting for other in others):
                return min(others)
        return None

    def frees_memory(position: int) -> bool:
        """Each of the readers that a temporary still has counts as freeing an equal share of it."""
        step = steps[position]
        freed = sum(_bytes(x) / len(readers[x]) for x in step.reads if x not in lasting)
        return freed > sum(_bytes(x) for x in step.writes if x not in lasting)

    def run(position: int) -> list[tuple[bool, int]]:
        """Run a step after what it needs and waits for. Return the steps that are due because of those."""
        stack, waiting, woken = [position], 1 << position, []
        while stack:
            top = stack[-1]
            earlier = min((x for x in needs.predecessors(top) if x not in result), default=None)
            if earlier is not None or (earlier := blocker(top, waiting)) is not None:
                stack.append(earlier)
                waiting |= 1 << earlier
                continue
            waiting ^= 1 << stack.pop()
            result[top] = None
            fallible.discard(top)
            for storage in steps[top].reads:
                readers[storage].discard(top)
            woken += watching.pop(top, [])
            for successor in needs.successors(top):
                missing[successor] -= 1
                if not missing[successor] and frees_memory(successor):
                    woken.append(successor)
        return [(False, x) for x in woken]

    # A step is held back only until another needs it, or unrelated later steps would all overtake it.
    due = [(True, position) for position in range(len(steps))]
    while due:
        in_turn, position = heapq.heappop(due)
        if position in result:
            continue
        later = blocker(position, 1 << position)
        if later is not None and (later > position or not in_turn):
            watching.setdefault(later, []).append(position)
            continue
        for woken in run(position):
            heapq.heappush(due, woken)
    return replace(schedule, steps=[steps[position] for position in result])
