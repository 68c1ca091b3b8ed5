"""From a graph to loaded CPU kernels, through the caches of their source and their machine code."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence

from braze.backends.interface import Interface, structure
from braze.backends.llvm import compiler, microkernels, routines, scheduler
from braze.backends.llvm.attention import attention_kernel
from braze.backends.llvm.loops import loop_kernel
from braze.backends.llvm.matmul import matmul_kernel
from braze.backends.llvm.points import ROUTINES, KernelCode
from braze.backends.llvm.target import host_target
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.kernel import Form, Kernel, RoutineStep
from braze.ir.passes.pipeline import to_kernels
from braze.ir.passes.plan_memory import MemoryPlan
from braze.runtime import plans, settings, threads
from braze.runtime.bounded import remember
from braze.runtime.settings import counters

HARDWARE = Hardware(
    tasks=32, task_elements=1 << 15, task_columns=4096, task_rows=64,
    multiplies_halves=False, uses_winograd=False, panel=microkernels.tiles_for(host_target(), "float").panel,
    narrow_dots=tuple(dot.operand for dot in host_target().dots), decodes=True, has_routines=True,
)  # fmt: skip
LOADED_KERNELS = 4096
GENERATED_KERNELS = 512

_generated: dict[Hashable, KernelCode] = {}
plans.caches.append(_generated)


def hardware() -> Hardware:
    # Winograd's error is more than rounding: a sum of zeros need not be zero, and NaN leaves its window.
    return dataclasses.replace(HARDWARE, uses_winograd=settings.allow_tf32)


def kernels_for(graph: Graph, donated: Sequence[int]) -> MemoryPlan:
    return to_kernels(graph, donated, hardware())


def kernel_code(kernel: Kernel | RoutineStep, plan: MemoryPlan) -> KernelCode:
    if isinstance(kernel, RoutineStep):
        return routines.routine_kernel(kernel, host_target())
    interface = Interface(kernel)
    count = len(interface.storages) + len(interface.numbers) + len(interface.symbols)
    if count > scheduler.MOST_ARGUMENTS:
        raise RuntimeError(f"a kernel needs {count} arguments, and the limit is {scheduler.MOST_ARGUMENTS}")
    # A buffer that ends at a guard page is not aligned, as stores that bypass the cache need it to be.
    fresh = [own and settings.guarded_side != "end" for own in plan.fresh_stores(kernel)]
    key = (structure(kernel, interface), host_target(), threads.get_num_threads(), *fresh)
    code = _generated.get(key) or remember(_generated, key, _generate(kernel, fresh), GENERATED_KERNELS)
    return dataclasses.replace(code, interface=interface)


def _generate(kernel: Kernel, fresh: Sequence[bool]) -> KernelCode:
    if kernel.form is Form.DOT:
        return matmul_kernel(kernel, host_target(), threads.get_num_threads())
    if kernel.form is Form.ATTENTION:
        return attention_kernel(kernel, host_target(), threads.get_num_threads())
    return loop_kernel(kernel, host_target(), fresh)


def assembly(code: KernelCode) -> str:
    return compiler.assembly(code.text, host_target())


def listing(kernel: Kernel | RoutineStep, plan: MemoryPlan, title: str, assembled: bool) -> str:
    code = kernel_code(kernel, plan)
    return f"# {title}\n{assembly(code)}" if assembled else f"; {title}\n{code.text}"


@functools.cache
def _microkernel(routine: str) -> compiler.Loaded:
    library = microkernels.library if routine.startswith(ROUTINES) else routines.library
    return compiler.load(library(host_target(), routine), host_target(), [routine], {})


@functools.lru_cache(LOADED_KERNELS)
def load(text: str, called: tuple[str, ...]) -> compiler.Loaded:
    imports = {routine: _microkernel(routine).addresses[routine] for routine in called}
    loaded = compiler.load(text, host_target(), ["kernel"], imports)
    counters.kernels_compiled += loaded.compiled
    return loaded
