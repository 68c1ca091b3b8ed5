"""Replay a memory plan on labels in place of values, to see that nothing in use is overwritten."""

import itertools

from braze.ir.kernel import is_fallible
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.symbolic import evaluate


def checked_offsets(plan, sizes, alignment, offsets_of=MemoryPlan.offsets):
    """Stand in for `MemoryPlan.offsets`, through which every plan passes before it runs."""
    offsets, total = offsets_of(plan, sizes, alignment)
    schedule = plan.schedule
    ranges = {home: range(at, at + evaluate(home.nbytes, sizes)) for home, at in offsets.items()}
    assert all(own.start % alignment == 0 and own.stop <= total for own in ranges.values())
    sharing = {home: [] for home in ranges}
    for (one, first), (other, second) in itertools.permutations(ranges.items(), 2):
        if max(first.start, second.start) < min(first.stop, second.stop):
            sharing[one].append(other)
    holds = {storage: storage for storage in schedule.inputs}

    def assert_held(storages, why):
        for storage in storages:
            assert holds.get(plan.home[storage]) is storage or not evaluate(storage.nbytes, sizes), why

    for step in schedule.steps:
        if is_fallible(step):
            assert_held(schedule.inputs, "an input was overwritten before a step that may fail")
        for storage in step.writes:
            for other in sharing.get(plan.home[storage], ()):
                holds.pop(other, None)
        assert_held(step.reads, "a step reads a buffer that was overwritten")
        holds |= {plan.home[storage]: storage for storage in step.writes}
    assert_held(schedule.outputs, "an output was overwritten")
    assert_held(set(schedule.inputs) - set(schedule.donated), "an input that is still in use was overwritten")
    return offsets, total
