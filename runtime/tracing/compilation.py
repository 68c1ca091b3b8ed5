"""A plan built once more with every pass watched. Its kernels are the same code, already compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from braze.ir import Index, Value, notes
from braze.ir.attribution import Attribution
from braze.ir.costs import moved_bytes, product_flops
from braze.ir.graph import Graph
from braze.ir.kernel import HostStep, Kernel, Schedule, Storage
from braze.ir.kernel_printer import buffer_names, step_text
from braze.ir.passes import pipeline
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.printer import graph_text
from braze.ir.provenance import Provenance
from braze.ir.symbolic import evaluate
from braze.runtime import plans
from braze.runtime.executors import executor_for
from braze.runtime.kernel_plans import KernelPlan
from braze.runtime.selection import Program


@dataclass(frozen=True)
class Stage:
    name: str
    result: Graph | Schedule | MemoryPlan
    names: dict[Value, str]


class Compilation:
    """`pattern` gives the program's sizes, which may be symbols."""

    def __init__(self, program: Program, pattern: Sequence[Index] | None = None) -> None:
        self.program = program
        recorded = plans.recorded_graph(program, pattern)
        self.provenance = Provenance(recorded)
        self.stages = [Stage("recorded", recorded, {})]
        self.notes = notes.Notes(self._observe)
        self._texts: dict[Kernel | HostStep, str] = {}
        token = notes.listener.set(self.notes)
        try:
            graph = pipeline.simplified(recorded, program.extensions)
            plan = executor_for(program.device).plan(graph, program.donated)
        finally:
            notes.listener.reset(token)
        # The reference backend and the meta device run no kernels.
        self.plan = plan if isinstance(plan, KernelPlan) else None
        self.memory = None if self.plan is None else self.plan.memory
        if self.memory is not None and self.memory is not self.stages[-1].result:
            self.stages.append(Stage("backend", self.memory, {}))
        self.steps = [] if self.memory is None else self.memory.steps

    def _observe(self, name: str, result: Any) -> None:
        if isinstance(result, Graph):
            self.provenance.follow(result)
        elif isinstance(result, MemoryPlan):
            notes.listener.set(None)  # The plans that pack its weights come next.
        if name != "apply_extensions" or self.program.extensions:
            self.stages.append(Stage(name, result, self.provenance.names))

    @cached_property
    def attribution(self) -> Attribution:
        assert self.memory is not None
        return Attribution(self.provenance.graph, self.provenance.calls, self.notes, self.memory)

    def listing(self, stage: Stage) -> list[str]:
        """Return the IR after a pass: a line for each value of a graph, or a block for each step."""
        if isinstance(stage.result, Graph):
            return graph_text(stage.result, stage.names).splitlines()
        names = buffer_names(stage.result) if isinstance(stage.result, MemoryPlan) else self._storage_names
        texts = {} if isinstance(stage.result, MemoryPlan) else self._texts  # Most steps outlive a pass.
        return [texts.get(x) or texts.setdefault(x, step_text(x, names)) for x in stage.result.steps]

    @cached_property
    def _storage_names(self) -> dict[Storage, str]:
        """Name each buffer after the value that it holds, which no pass changes."""
        values, named = self.attribution.values, self.provenance.names
        steps = [x for stage in self.stages if isinstance(stage.result, Schedule) for x in stage.result.steps]
        storages = dict.fromkeys(storage for step in steps for storage in step.reads + step.writes)
        names = {x: named[values[x]].replace("%", "value") for x in storages if values.get(x) in named}
        return names | {x: f"spare{i}" for i, x in enumerate(x for x in storages if x not in names)}


class Bound:
    """A compilation with values for its symbols. `program` is the one that has those sizes."""

    def __init__(self, compilation: Compilation, program: Program, sizes: Mapping[str, int]) -> None:
        self.compilation, self.program, self.sizes = compilation, program, sizes
        self.stepper = None if compilation.plan is None else compilation.plan.stepper(sizes)

    @cached_property
    def costs(self) -> list[tuple[int, int]]:
        """Each step's floating-point operations and bytes."""
        return [(product_flops(x, self.sizes), moved_bytes(x, self.sizes)) for x in self.compilation.steps]

    def shape(self, storage: Storage) -> list[int]:
        value = self.compilation.attribution.values.get(storage)
        return [evaluate(extent, self.sizes) for extent in ([storage.size] if value is None else value.shape)]
