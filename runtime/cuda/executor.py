"""A GPU's executor. The host waits only to read a value, or to run a NumPy step."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.ir.graph import Graph
from braze.runtime.cuda.driver import Gpu
from braze.runtime.cuda.flights import Flights
from braze.runtime.cuda.memory import DeviceMemory
from braze.runtime.executors import Executor, Plan
from braze.runtime.lazy import TensorType
from braze.runtime.memory import Buffer

opened: dict[int, CudaExecutor] = {}
_opening = threading.RLock()


class CudaExecutor(Executor):
    speculates = True

    def __init__(self, index: int) -> None:
        self.gpu = Gpu(index)
        self.flights = Flights(self.gpu)  # First, since what it lets go of is then the pool's to free.
        self.memory = DeviceMemory(self.gpu)
        from braze.runtime.cuda.tuning import Tuner  # It imports Triton, which `Gpu` has now found.

        self.tuner = Tuner(self.memory)

    def synchronize(self) -> None:
        """Wait for every stream, as PyTorch does: other libraries may be writing memory that is shared."""
        self.gpu.call("cuCtxSynchronize")
        self.flights.poll()

    def confirm(self) -> None:
        self.flights.confirm()

    def allocate(self, size: int) -> Buffer:
        return self.memory.allocate(size)

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        self.memory.copy(target.address, source.address, size)

    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        from braze.runtime.cuda.plans import CudaPlan

        return CudaPlan(self.tuner, self.flights, graph, donated)

    def upload(self, array: NDArray[Any], type: TensorType) -> Buffer:
        buffer = self.memory.allocate(type.nbytes)
        self.memory.write(
            buffer.address, np.ascontiguousarray(array, type.dtype.numpy).reshape(-1).view(np.uint8)
        )
        return buffer

    def download(self, buffer: Buffer, type: TensorType) -> NDArray[Any]:
        content = self.memory.read(buffer.address, type.nbytes)
        self.flights.poll()
        return content.view(type.dtype.numpy).reshape(type.shape)


def create_executor(device: str) -> Executor:
    index = int(device.partition(":")[2])
    with _opening:
        if index not in opened:
            opened[index] = CudaExecutor(index)
    return opened[index]
