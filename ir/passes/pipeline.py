"""The passes from a simplified graph to kernels with planned memory, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from braze.ir.graph import Graph
from braze.ir.kernel import Schedule
from braze.ir.passes.arrange import arrange
from braze.ir.passes.expand_convolutions import expand_convolutions
from braze.ir.passes.find_attention import find_attention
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
    graph = expand_convolutions(graph, widens=device.panel is not None)
    schedule = lower(find_attention(graph), donated)
    for run_pass in passes:
        schedule = run_pass(schedule)
    return plan_memory(schedule)
