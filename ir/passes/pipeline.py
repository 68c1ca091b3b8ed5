"""The passes from a simplified graph to kernels with planned memory, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from braze.ir.graph import Graph
from braze.ir.kernel import Schedule
from braze.ir.passes.arrange import arrange
from braze.ir.passes.fuse import fuse
from braze.ir.passes.lower import lower
from braze.ir.passes.order import order
from braze.ir.passes.plan_memory import MemoryPlan, plan_memory
from braze.ir.passes.split import Parallelism, split


def to_kernels(graph: Graph, donated: Sequence[int], device: Parallelism) -> MemoryPlan:
    passes: list[Callable[[Schedule], Schedule]] = [
        fuse,
        arrange,
        functools.partial(split, device=device),
        order,
    ]
    schedule = lower(graph, donated)
    for run_pass in passes:
        schedule = run_pass(schedule)
    return plan_memory(schedule)
