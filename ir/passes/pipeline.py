"""The passes from a simplified graph to kernels with planned memory, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from braze.ir import notes
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.passes.arrange import arrange
from braze.ir.passes.expand_convolutions import expand_convolutions
from braze.ir.passes.find_attention import find_attention
from braze.ir.passes.fuse import fuse
from braze.ir.passes.lower import lower
from braze.ir.passes.merge_products import merge_products
from braze.ir.passes.order import order
from braze.ir.passes.pack_weights import Preparation, pack_weights
from braze.ir.passes.plan_memory import MemoryPlan, plan_memory
from braze.ir.passes.split import split


def to_kernels(graph: Graph, donated: Sequence[int], hardware: Hardware) -> MemoryPlan:
    preparations: list[Preparation] = []
    passes: dict[str, Callable[[Any], Any]] = {
        "expand_convolutions": lambda graph: expand_convolutions(graph, hardware),
        "find_attention": find_attention,
        "merge_products": merge_products,
        "pack_weights": lambda graph: pack_weights(graph, donated, hardware.panel, preparations),
        "lower": lambda graph: lower(graph, donated),
        "fuse": fuse,
        "arrange": arrange,
        "split": lambda schedule: split(schedule, hardware),
        "order": order,
        "plan_memory": lambda schedule: replace(plan_memory(schedule), preparations=preparations),
    }
    result: Any = graph
    for name, run_pass in passes.items():
        result = run_pass(result)
        if listener := notes.listener.get():
            listener.observe(name, result)
    assert isinstance(result, MemoryPlan)
    return result
