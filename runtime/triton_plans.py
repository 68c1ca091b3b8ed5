"""What plans of Triton kernels share, on a GPU or on the interpreter."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from dataclasses import replace

from braze.backends.triton.absorb_casts import absorb_casts
from braze.backends.triton.forms import DIVIDERS, EMITTERS
from braze.backends.triton.writer import VECTOR, Options, TritonCode
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.kernel import HostStep, Kernel
from braze.ir.passes.pipeline import to_kernels
from braze.ir.passes.plan_memory import MemoryPlan, plan_memory
from braze.runtime import settings
from braze.runtime.kernel_plans import KernelPlan

HARDWARE = Hardware(
    tasks=1024, task_elements=1 << 13, task_columns=64, task_rows=128,
    multiplies_halves=True, uses_winograd=False, panel=None, decodes=True, aligned_elements=VECTOR,
)  # fmt: skip
ALIGNMENT = 256
LISTED_CAPABILITY, LISTED_SHARED_BYTES = 90, 232448
# Attention's least tiling keeps up to this many rows of its factors in shared memory.
SHARED_HEAD_ROWS = 96


def require_extra(*modules: str) -> None:
    for module in modules:
        try:
            missing = importlib.util.find_spec(module) is None
        except ModuleNotFoundError:
            missing = True
        if missing:
            raise RuntimeError(
                f"this needs braze's cuda extra, and {module} is not installed: "
                "run `pip install '.[cuda]'` in your clone of braze"
            )


def hardware(shared_bytes: int = LISTED_SHARED_BYTES) -> Hardware:
    widest = shared_bytes // SHARED_HEAD_ROWS
    return replace(HARDWARE, tf32_convolutions=settings.tf32_convolutions, widest_head_bytes=widest)


def kernels_for(graph: Graph, donated: Sequence[int], shared_bytes: int = LISTED_SHARED_BYTES) -> MemoryPlan:
    plan = to_kernels(graph, donated, hardware(shared_bytes))
    schedule = plan.schedule
    steps: list[Kernel | HostStep] = []
    for step in schedule.steps:
        if isinstance(step, Kernel) and step.form in DIVIDERS:
            steps += DIVIDERS[step.form](step, schedule.scalars)
        else:
            steps.append(step)
    steps = absorb_casts(replace(schedule, steps=steps))
    return plan if steps == schedule.steps else plan_memory(replace(schedule, steps=steps))


def candidates(kernel: Kernel, plan: MemoryPlan) -> list[TritonCode]:
    options = Options(not all(plan.fresh_stores(kernel)), settings.allow_tf32, settings.deterministic)
    return EMITTERS[kernel.form](kernel, options)


def kernel_code(kernel: Kernel, plan: MemoryPlan) -> TritonCode:
    return candidates(kernel, plan)[0]


def _ptx(code: TritonCode, capability: int) -> str:
    require_extra("triton")
    from braze.backends.triton.compiler import compile_source

    return str(compile_source(code.specialised(code.typical_sizes), capability).asm["ptx"])


def listing(kernel: Kernel, plan: MemoryPlan, title: str, assembled: bool) -> str:
    code = kernel_code(kernel, plan)
    return f"// {title}\n{_ptx(code, LISTED_CAPABILITY)}" if assembled else f"# {title}\n{code.source.text}"


class TritonPlan(KernelPlan):
    capability = LISTED_CAPABILITY

    def __init__(self, graph: Graph, donated: Sequence[int], shared_bytes: int = LISTED_SHARED_BYTES) -> None:
        self.memory = plan = kernels_for(graph, donated, shared_bytes)
        self.choices = {step: candidates(step, plan) for step in plan.steps if isinstance(step, Kernel)}
        self.codes = {step: codes[0] for step, codes in self.choices.items()}
        self.log()

    def source(self, kernel: Kernel) -> str:
        return self.codes[kernel].source.text

    def assembly(self, kernel: Kernel) -> str:
        return _ptx(self.codes[kernel], self.capability)
