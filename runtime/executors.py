"""What runs each device's plans."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from braze.ir.evaluator import evaluate_graph
from braze.ir.graph import Graph
from braze.ir.value import Kind
from braze.runtime import memory, settings
from braze.runtime.lazy import Node, TensorType
from braze.runtime.memory import Buffer

# Takes the input buffers, a list that it may extend, and the run-time numbers. Returns the output buffers.
Launch: TypeAlias = Callable[[list[Buffer], Sequence[Any]], Sequence[Buffer]]


class Plan(Protocol):
    @property
    def footprint(self) -> int:
        """Roughly the bytes that it takes."""

    def bind(self, sizes: Mapping[str, int]) -> Launch: ...


# Takes the values of a plan's symbols and its results' types. Returns what runs it on a pending node, which
# it fills in, or None if those sizes need an ordinary launch.
Binder: TypeAlias = Callable[[Sequence[int], Sequence[TensorType]], Callable[[Node], None] | None]
PRIMITIVE_BYTES = 1200


class Executor:
    """A device's memory and its way to run a graph. This base keeps tensors in host memory."""

    takes_symbols = True
    resumes = False  # Whether a launch leaves overwriting its inputs to `completion`.
    keeps_plans = False
    speculates = False  # Whether its launches are `completion.Speculative`.

    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        raise NotImplementedError

    def kept_plan(self, name: str, build: Callable[[], Plan], guards: dict[str, None]) -> Plan:
        """Return the plan that an earlier process kept under `name`, or else build it and keep it.

        Building may add to `guards`, and then loading does.
        """
        return build()

    def binder(self, plan: Plan, symbols: Sequence[str]) -> Binder | None:
        """Return a quicker way than `bind` to run the plan of one call, if there is one."""
        return None

    def synchronize(self) -> None:
        """Wait for the work that has been started."""

    def confirm(self) -> None:
        """Raise if a check that has been started fails. Memory must not leave the nodes' care before this."""

    def allocate(self, size: int) -> Buffer:
        return memory.allocate(size)

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        ctypes.memmove(target.address, source.address, size)

    def upload(self, array: NDArray[Any], type: TensorType) -> Buffer:
        return memory.buffer_of(array, type.dtype.numpy)

    def download(self, buffer: Buffer, type: TensorType) -> NDArray[Any]:
        return buffer.array(type.dtype.numpy, type.shape)


class ReferencePlan:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.footprint = PRIMITIVE_BYTES * len(graph.nodes)
        self.host_calls = sum(node.kind is Kind.HOST for node in graph.nodes)

    def bind(self, sizes: Mapping[str, int]) -> Launch:
        return self.run

    def run(self, inputs: Sequence[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
        graph = self.graph
        arrays = [b.array(x.dtype.numpy, tuple(map(int, x.shape))) for b, x in zip(inputs, graph.inputs)]
        results = evaluate_graph(graph, arrays, numbers)
        settings.counters.host_calls += self.host_calls
        return [memory.buffer_of(array, array.dtype) for array in results]


class ReferenceExecutor(Executor):
    takes_symbols = False

    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        return ReferencePlan(graph)


@functools.cache
def executor_for(device: str) -> Executor:
    """Return a device's executor. Its module loads only now, since compilers are slow to import."""
    if device == "meta":
        from braze.runtime.meta import MetaExecutor

        return MetaExecutor()
    name = settings.backend if device == "cpu" else "cuda"
    if name == "reference":
        return ReferenceExecutor()
    module = {"llvm": "cpu.executor", "triton-interpreter": "interpreter", "cuda": "cuda.executor"}[name]
    executor: Executor = importlib.import_module(f"braze.runtime.{module}").create_executor(device)
    return executor
