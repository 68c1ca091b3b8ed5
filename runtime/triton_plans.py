"""What plans of Triton kernels share, on a GPU or on the interpreter."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence

from braze.backends.triton import matmul
from braze.backends.triton.loops import loop_kernel
from braze.backends.triton.writer import TritonCode
from braze.ir.graph import Graph
from braze.ir.kernel import Form, Kernel
from braze.ir.kernel_printer import kernels_text
from braze.ir.passes.pipeline import to_kernels
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.passes.split import Parallelism
from braze.runtime import settings

PARALLELISM = Parallelism(tasks=1024, task_elements=1 << 13, task_columns=64, task_rows=128)
ALIGNMENT = 256
LISTED_CAPABILITY = 90

# Picks a matmul's tiling, given the kernel and a way to generate it with each.
Tuner = Callable[[Kernel, Callable[[matmul.Tiling], TritonCode]], matmul.Tiling]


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


def kernel_code(kernel: Kernel, plan: MemoryPlan, tuner: Tuner | None = None) -> TritonCode:
    in_place, tf32 = not all(plan.fresh_stores(kernel)), settings.allow_tf32
    if kernel.form is not Form.DOT:
        return loop_kernel(kernel, in_place)

    def generate(tiling: matmul.Tiling) -> TritonCode:
        return matmul.matmul_kernel(kernel, tiling, tf32, in_place)

    return generate(matmul.tilings(kernel, tf32)[0] if tuner is None else tuner(kernel, generate))


def generate(
    graph: Graph, donated: Sequence[int], tuner: Tuner | None = None
) -> tuple[MemoryPlan, dict[Kernel, TritonCode]]:
    plan = to_kernels(graph, donated, PARALLELISM)
    codes = {step: kernel_code(step, plan, tuner) for step in plan.steps if isinstance(step, Kernel)}
    if settings.debug_level >= 2:
        sources = [code.source.text for code in codes.values()] if settings.debug_level >= 3 else []
        print(kernels_text(plan), *sources, sep="\n", file=sys.stderr)
    return plan, codes


def listing(kernel: Kernel, plan: MemoryPlan, title: str, assembled: bool) -> str:
    source = kernel_code(kernel, plan).source
    if not assembled:
        return f"# {title}\n{source.text}"
    require_extra("triton")
    from braze.backends.triton.compiler import compile_source

    return f"// {title}\n{compile_source(source, LISTED_CAPABILITY).asm['ptx']}"
