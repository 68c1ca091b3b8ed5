"""The "meta" device, whose tensors have shapes and dtypes but no elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from braze.ir.graph import Graph
from braze.runtime import memory
from braze.runtime.executors import PRIMITIVE_BYTES, Executor, Launch, Plan
from braze.runtime.lazy import TensorType
from braze.runtime.memory import Buffer


class EmptyPlan:
    def __init__(self, graph: Graph) -> None:
        self.outputs = graph.outputs
        self.footprint = PRIMITIVE_BYTES * len(graph.nodes)

    def bind(self, sizes: Mapping[str, int]) -> Launch:
        return lambda inputs, numbers: [memory.allocate(0) for _ in self.outputs]


class MetaExecutor(Executor):
    takes_symbols = False

    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        return EmptyPlan(graph)

    def allocate(self, size: int) -> Buffer:
        return memory.allocate(0)

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        """There is nothing to copy."""

    def upload(self, array: NDArray[Any], type: TensorType) -> Buffer:
        return memory.allocate(0)

    def download(self, buffer: Buffer, type: TensorType) -> NDArray[Any]:
        raise NotImplementedError(
            "a tensor on the meta device has no data to read; to_empty() gives a module real storage"
        )
