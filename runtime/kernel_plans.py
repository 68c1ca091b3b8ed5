"""What a plan of generated kernels offers beyond running, on any backend: the debugging tools use it."""

from __future__ import annotations

import abc
import sys
from collections.abc import Mapping

from braze.ir.kernel import Kernel
from braze.ir.kernel_printer import kernels_text
from braze.ir.passes.plan_memory import MemoryPlan
from braze.runtime import settings
from braze.runtime.executors import Launch
from braze.runtime.stepping import Stepper

# Measured with tracemalloc, and with the loaded machine code's pages.
KERNEL_BYTES, SCALAR_BYTES = 24_000, 2000


class KernelPlan(abc.ABC):
    memory: MemoryPlan

    @abc.abstractmethod
    def bind(self, sizes: Mapping[str, int]) -> Launch: ...

    @abc.abstractmethod
    def stepper(self, sizes: Mapping[str, int]) -> Stepper: ...

    @abc.abstractmethod
    def source(self, kernel: Kernel) -> str: ...

    @abc.abstractmethod
    def assembly(self, kernel: Kernel) -> str: ...

    @property
    def footprint(self) -> int:
        kernels = [step for step in self.memory.steps if isinstance(step, Kernel)]
        return (
            sum(KERNEL_BYTES + SCALAR_BYTES * len(x.scalars) + len(self.source(x)) for x in kernels)
            + KERNEL_BYTES
        )

    def log(self) -> None:
        """Print what BRAZE_DEBUG asks for."""
        if settings.debug_level >= 2:
            kernels = [step for step in self.memory.steps if isinstance(step, Kernel)]
            sources = map(self.source, kernels if settings.debug_level >= 3 else ())
            print(kernels_text(self.memory), *sources, sep="\n", file=sys.stderr)
