"""Plans on a GPU. The host waits only where it must: to read a check's outcome, or to run a NumPy step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.ir.graph import Graph
from braze.ir.kernel import HostStep, Kernel, is_fallible
from braze.ir.primitives.markers import PASSED
from braze.ir.symbolic import evaluate
from braze.runtime import triton_plans
from braze.runtime.cuda.driver import Gpu
from braze.runtime.cuda.memory import DeviceMemory
from braze.runtime.executors import Executor, Launch, Plan
from braze.runtime.frames import Frame
from braze.runtime.host_steps import run_host_step
from braze.runtime.lazy import TensorType
from braze.runtime.memory import Buffer
from braze.runtime.settings import counters
from braze.runtime.stepping import Stepper

opened: dict[int, CudaExecutor] = {}


class CudaExecutor(Executor):
    def __init__(self, index: int) -> None:
        self.gpu = Gpu(index)
        self.memory = DeviceMemory(self.gpu)
        from braze.runtime.cuda.tuning import Tuner  # It imports Triton, which `Gpu` has now found.

        self.tuner = Tuner(self.memory)

    def synchronize(self) -> None:
        """Wait for every stream, as PyTorch does: other libraries may be writing memory that is shared."""
        self.gpu.call("cuCtxSynchronize")

    def allocate(self, size: int) -> Buffer:
        return self.memory.allocate(size)

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        self.memory.copy(target.address, source.address, size)

    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        return CudaPlan(self, graph, donated)

    def upload(self, array: NDArray[Any], type: TensorType) -> Buffer:
        buffer = self.memory.allocate(type.nbytes)
        self.memory.write(
            buffer.address, np.ascontiguousarray(array, type.dtype.numpy).reshape(-1).view(np.uint8)
        )
        return buffer

    def download(self, buffer: Buffer, type: TensorType) -> NDArray[Any]:
        return self.memory.read(buffer.address, type.nbytes).view(type.dtype.numpy).reshape(type.shape)


class CudaPlan(triton_plans.TritonPlan):
    def __init__(self, executor: CudaExecutor, graph: Graph, donated: Sequence[int]) -> None:
        from braze.runtime.cuda import launches

        self.device_memory, self.gpu, self.batch = executor.memory, executor.gpu, launches.Batch
        self.capability = self.gpu.capability
        super().__init__(graph, donated, executor.tuner)
        self.functions = {step: launches.load(self.gpu, code.source) for step, code in self.codes.items()}

    def bind(self, sizes: Mapping[str, int]) -> Launch:
        layout, memory = Frame(self.memory, sizes, triton_plans.ALIGNMENT), self.device_memory
        # Each batch of kernels, and the step after it that the host must see to.
        actions: list[tuple[Any, Kernel | HostStep | None]] = []
        kernels = []
        for step in [*self.memory.steps, None]:
            # The driver refuses an empty grid.
            if isinstance(step, Kernel) and (programs := evaluate(self.codes[step].programs, sizes)):
                kernels.append((self.functions[step], programs, layout.arguments(self.codes[step].interface)))
            if step is None or is_fallible(step):
                actions.append((self.batch(self.gpu, kernels) if kernels else None, step))
                kernels = []

        def run(inputs: list[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
            # The arena is freed first, so taking it last gives each buffer the same block on the next run.
            inputs += map(memory.allocate, layout.fresh_bytes)
            arena = memory.allocate(layout.arena_bytes)
            frame = layout.pack(0, arena.address, *(buffer.address for buffer in inputs), *numbers)
            for batch, step in actions:
                if batch is not None:
                    batch.run(np.frombuffer(frame, np.int64))
                    counters.kernels_launched += len(batch.kernels)
                if isinstance(step, HostStep):
                    run_host_step(step, layout, frame, memory.read, memory.write)
                elif step is not None:
                    outcome = memory.read(layout.address(frame, step.writes[0]), 8).view(np.int64).item()
                    if outcome != PASSED:
                        raise layout.failure(step, outcome)
            return [inputs[position] for position in layout.outputs]

        return run

    def stepper(self, sizes: Mapping[str, int]) -> Stepper:
        layout, memory = Frame(self.memory, sizes, triton_plans.ALIGNMENT), self.device_memory
        batches = {
            step: self.batch(self.gpu, [(self.functions[step], programs, layout.arguments(code.interface))])
            for step, code in self.codes.items()
            if (programs := evaluate(code.programs, sizes))
        }

        def wait(*_: object) -> None:
            self.gpu.synchronize()

        def launch(kernel: Kernel, frame: bytes) -> None:
            if kernel in batches:
                batches[kernel].run(np.frombuffer(frame, np.int64))
                wait()

        return Stepper(self.memory, layout, launch, wait, memory.allocate, memory.read, memory.write)


def create_executor(device: str) -> Executor:
    index = int(device.partition(":")[2])
    # Threads that race to open a GPU must all end up with the same stream and pool.
    return opened.setdefault(index, CudaExecutor(index))
