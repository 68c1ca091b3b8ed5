"""See what the compiler makes of pending tensors, without running anything."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

import networkx as nx

from braze.core.recording import host_memory
from braze.core.tensor.tensors import Tensor
from braze.ir.graph import Graph
from braze.ir.kernel import Kernel, RoutineStep
from braze.ir.kernel_printer import kernels_text
from braze.ir.passes import pipeline
from braze.ir.printer import graph_text, labelled_network
from braze.runtime import plans, realize
from braze.runtime.lazy import Node, this_thread
from braze.runtime.selection import Program

STAGES = ("recorded", "simplified", "optimized", "kernels", "source", "asm")
BACKENDS = {"llvm": "braze.runtime.cpu.kernels", "triton": "braze.runtime.triton_plans"}


def program_of(tensors: Sequence[Tensor]) -> tuple[Program | None, list[Node]]:
    """Return what the tensors are waiting for, if anything, and its nodes."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected tensors, not {type(tensor).__name__}")
    if len({tensor.device for tensor in tensors}) > 1:
        raise RuntimeError("the tensors must all be on one device")
    return realize.program_and_nodes([x._cell.node for x in tensors if not host_memory.is_shared(x._cell)])


def _recorded(tensors: Sequence[Tensor]) -> Graph:
    program = program_of(tensors)[0]
    return Graph((), (), ()) if program is None else plans.recorded_graph(program)


class DrawnGraph(nx.MultiDiGraph):  # type: ignore[misc]
    """A graph that a notebook shows as a picture."""

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from braze.debug import drawing

        try:
            return {"image/svg+xml": drawing.network_picture(self), "text/plain": str(self)}
        except drawing.NoPicture as reason:
            return {"text/plain": f"{self}. {reason}"}


def graph(*tensors: Tensor) -> nx.MultiDiGraph:
    """Return the simplified graph, as a pass gets it. Nodes have `op`, `shape`, `dtype` and `output`."""
    return DrawnGraph(
        labelled_network(pipeline.simplified(_recorded(tensors), this_thread.pending.extensions))
    )


def dump(*tensors: Tensor, stage: str = "optimized", backend: str | None = None) -> str:
    """Return the pending computation as text. `backend` defaults to the one for the tensors' device."""
    backend = backend or ("triton" if any(tensor.device.type == "cuda" for tensor in tensors) else "llvm")
    for name, value, allowed in (("stage", stage, STAGES), ("backend", backend, BACKENDS)):
        if value not in allowed:
            raise ValueError(f"dump: {name} must be one of {', '.join(allowed)}, not {value!r}")
    recorded = _recorded(tensors)
    if stage == "recorded":
        return graph_text(recorded)
    simplified = pipeline.simplified(recorded, this_thread.pending.extensions)
    if stage == "simplified":
        return graph_text(simplified)
    generator = importlib.import_module(BACKENDS[backend])  # Compilers are slow to import.
    if stage == "optimized":
        options = pipeline.Options(device=generator.hardware())
        return graph_text(pipeline.run(simplified, options, pipeline.FIRST_FOR_DEVICE, "lower"))
    plan = generator.kernels_for(simplified, ())
    if stage == "kernels":
        return kernels_text(plan)
    steps = [pair for pair in enumerate(plan.steps) if isinstance(pair[1], (Kernel, RoutineStep))]
    return "\n".join(
        generator.listing(x, plan, f"kernel {position}", stage == "asm") for position, x in steps
    )
