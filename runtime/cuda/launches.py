"""Loaded kernels, and batches of them that launch one by one at first and then replay as a CUDA graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from braze.backends.triton import compiler
from braze.backends.triton.writer import TritonSource
from braze.runtime.cuda.driver import Gpu, bindings
from braze.runtime.frames import ZERO_SLOT
from braze.runtime.settings import counters

LOADED_KERNELS = 4096
TENSOR_COLUMNS = 512
MOST_PROGRAMS = (1 << 31) - 1
# A graph costs more to build than a few launches do, and saves nothing on a single kernel.
RUNS_BEFORE_GRAPH = 2
FEWEST_GRAPH_KERNELS = 3


def shortage(gpu: Gpu, binary: compiler.Binary) -> str:
    """Say what a kernel needs that the GPU lacks, if anything. Triton compiles it regardless."""
    for unit, needed, limit in (
        ("bytes of shared memory", binary.shared_bytes, gpu.shared_limit),
        ("columns of tensor memory", binary.tensor_columns, TENSOR_COLUMNS),
    ):
        if needed > limit:
            return f"a kernel needs {needed} {unit}, and {gpu.name} has {limit}"
    return ""


class Function:
    def __init__(self, gpu: Gpu, source: TritonSource) -> None:
        binary = compiler.binary(source, gpu.capability)
        counters.kernels_compiled += binary.compiled
        self.threads, self.shared_bytes = binary.threads, binary.shared_bytes
        if lack := shortage(gpu, binary):
            raise RuntimeError(lack)
        module = gpu.call("cuModuleLoadData", binary.cubin)
        gpu.when_dead(self, "cuModuleUnload", module)
        self.handle = gpu.call("cuModuleGetFunction", module, binary.name.encode())
        if binary.shared_bytes:  # The default limit is 48 KiB less the kernel's static share.
            attribute = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            gpu.call("cuFuncSetAttribute", self.handle, attribute, binary.shared_bytes)


load = functools.lru_cache(LOADED_KERNELS)(Function)
# A function, how many programs to run, and each argument as a slot of the frame and a number to add.
KernelLaunch: TypeAlias = tuple[Function, int, list[tuple[int, int]]]


class Batch:
    """Kernels to run in order, with nothing for the host to do between them."""

    def __init__(
        self,
        gpu: Gpu,
        kernels: Sequence[KernelLaunch],
        runs_before_graph: int = RUNS_BEFORE_GRAPH,
    ) -> None:
        self.gpu = gpu
        self.runs_before_graph = runs_before_graph if len(kernels) >= FEWEST_GRAPH_KERNELS else math.inf
        self.kernels = [(function, programs) for function, programs, _ in kernels]
        if any(programs > MOST_PROGRAMS for _, programs in self.kernels):
            raise RuntimeError(f"a kernel needs more than {MOST_PROGRAMS} thread blocks")
        # Triton appends two scratch pointers, which stay null.
        arguments = [[*own, (ZERO_SLOT, 0), (ZERO_SLOT, 0)] for _, _, own in kernels]
        self.slots, self.addends = np.array([pair for own in arguments for pair in own], np.int64).T
        self.firsts = np.cumsum([0, *map(len, arguments[:-1])])
        # Each argument has a 64-bit word; a narrower one is its low bytes. The driver takes their addresses.
        self.words = np.zeros(len(self.slots), np.int64)
        self.addresses = self.words.ctypes.data + 8 * np.arange(len(self.words), dtype=np.int64)
        self.tables = (self.addresses.ctypes.data + 8 * self.firsts).tolist()
        self.runs = 0
        self.graph: Any = None
        self.nodes: list[tuple[Any, Any]] = []

    def run(self, frame: NDArray[np.int64]) -> None:
        gpu, words = self.gpu, frame[self.slots] + self.addends
        self.runs += 1
        with gpu:
            if self.runs <= self.runs_before_graph:
                self.words[:] = words
                for (function, programs), table in zip(self.kernels, self.tables):
                    geometry = (programs, 1, 1, function.threads, 1, 1, function.shared_bytes)
                    gpu.call_within("cuLaunchKernel", function.handle, *geometry, gpu.stream, table, 0)
                return
            # A graph holds copies of its arguments, so only the kernels whose arguments moved need telling.
            moved = np.flatnonzero(np.logical_or.reduceat(words != self.words, self.firsts))
            graph, self.graph = self.graph, None  # If this is cut short, the graph no longer matches `words`.
            self.words[:] = words
            if graph is None:
                graph = self._build_graph()
            else:
                for position in moved.tolist():
                    gpu.call_within("cuGraphExecKernelNodeSetParams", graph, *self.nodes[position])
            self.graph = graph
            gpu.call_within("cuGraphLaunch", graph, gpu.stream)

    def _build_graph(self) -> Any:
        gpu = self.gpu
        template = gpu.call("cuGraphCreate", 0)
        gpu.when_dead(self, "cuGraphDestroy", template)  # Its nodes name those of the executable graph.
        self.nodes = []
        for (function, programs), table in zip(self.kernels, self.tables):
            node = bindings().CUDA_KERNEL_NODE_PARAMS()
            node.func, node.sharedMemBytes, node.kernelParams = function.handle, function.shared_bytes, table
            node.gridDimX, node.gridDimY, node.gridDimZ = programs, 1, 1
            node.blockDimX, node.blockDimY, node.blockDimZ = function.threads, 1, 1
            before = [handle for handle, _ in self.nodes[-1:]]
            self.nodes.append(
                (gpu.call("cuGraphAddKernelNode", template, before or None, len(before), node), node)
            )
        graph = gpu.call("cuGraphInstantiate", template, 0)
        gpu.when_dead(self, "cuGraphExecDestroy", graph)
        return graph
