"""See what the compiler makes of pending tensors, without running anything."""

from __future__ import annotations

import dataclasses

import networkx as nx

from braze import sharing
from braze.ir.graph import Graph
from braze.ir.kernel import Kernel
from braze.ir.kernel_printer import kernels_text
from braze.ir.passes.inline import inline
from braze.ir.passes.pipeline import to_kernels
from braze.ir.printer import graph_text, labelled_network
from braze.runtime import plans, realize, settings
from braze.tensors import Tensor

STAGES = ("recorded", "optimized", "kernels", "source", "asm")
BACKENDS = ("llvm", "triton")


def counters() -> settings.Counters:
    """Return a snapshot of `plans_built`, `kernels_compiled`, `kernels_launched` and `host_calls`."""
    return dataclasses.replace(settings.counters)


def peak_flops() -> float:
    """Measure the processor's float32 operations per second, on all of braze's threads."""
    from braze.runtime.cpu import pool

    return pool.peak_flops()


def _recorded(tensors: tuple[Tensor, ...]) -> Graph:
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected tensors, not {type(tensor).__name__}")
    if len({tensor.device for tensor in tensors}) > 1:
        raise RuntimeError("the tensors must all be on one device")
    program = realize.program_for([x._cell.node for x in tensors if not sharing.is_shared(x._cell)])
    return Graph((), (), ()) if program is None else plans.recorded_graph(program)


def graph(*tensors: Tensor) -> nx.MultiDiGraph:
    """Return the pending computation in primitives. Nodes have `op`, `shape`, `dtype` and `output`."""
    return labelled_network(plans.optimized(inline(_recorded(tensors))))


def dump(*tensors: Tensor, stage: str = "optimized", backend: str | None = None) -> str:
    """Return the pending computation as text. `backend` defaults to the one for the tensors' device."""
    backend = backend or ("triton" if any(tensor.device.type == "cuda" for tensor in tensors) else "llvm")
    for name, value, allowed in (("stage", stage, STAGES), ("backend", backend, BACKENDS)):
        if value not in allowed:
            raise ValueError(f"dump: {name} must be one of {', '.join(allowed)}, not {value!r}")
    recorded = _recorded(tensors)
    if stage == "recorded":
        return graph_text(recorded)
    optimized = plans.optimized(inline(recorded))
    if stage == "optimized":
        return graph_text(optimized)
    if backend == "llvm":
        from braze.runtime.cpu.executor import PARALLELISM, listing

        plan = to_kernels(optimized, (), PARALLELISM)
    else:
        from braze.runtime.triton_plans import kernels_for, listing

        plan = kernels_for(optimized, ())
    if stage == "kernels":
        return kernels_text(plan)
    steps = [(position, step) for position, step in enumerate(plan.steps) if isinstance(step, Kernel)]
    return "\n".join(listing(step, plan, f"kernel {position}", stage == "asm") for position, step in steps)
