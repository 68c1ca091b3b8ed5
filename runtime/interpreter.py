"""Runs CPU tensors through the GPU backend's kernels, on Triton's interpreter."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from braze.ir.graph import Graph
from braze.ir.kernel import HostStep
from braze.ir.primitives.markers import PASSED
from braze.ir.symbolic import evaluate
from braze.runtime import memory, triton_plans
from braze.runtime.executors import Executor, Launch, Plan
from braze.runtime.frames import Frame
from braze.runtime.host_steps import run_host_step
from braze.runtime.memory import Buffer
from braze.runtime.settings import counters


class InterpretedPlan:
    def __init__(self, graph: Graph, donated: Sequence[int]) -> None:
        self.memory, self.codes = triton_plans.generate(graph, donated)

    def bind(self, sizes: Mapping[str, int]) -> Launch:
        return functools.partial(self._run, Frame(self.memory, sizes, triton_plans.ALIGNMENT))

    def _run(self, layout: Frame, inputs: list[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
        from braze.backends.triton.interpreter import interpret

        arena = memory.allocate(layout.arena_bytes)
        inputs += map(memory.allocate, layout.fresh_bytes)
        frame = layout.pack(0, arena.address, *(buffer.address for buffer in inputs), *numbers)
        words = np.frombuffer(frame, np.int64).tolist()
        for step in self.memory.steps:
            if isinstance(step, HostStep):
                run_host_step(step, layout, frame)
                continue
            code = self.codes[step]
            arguments = [words[slot] + offset for slot, offset in layout.arguments(code.interface)]
            buffers = [
                (layout.address(frame, storage), evaluate(storage.nbytes, layout.sizes))
                for storage in code.interface.storages
            ]
            interpret(code.source, evaluate(code.programs, layout.sizes), arguments, buffers)
            counters.kernels_launched += 1
            if step.check is not None:
                verdict = ctypes.c_int64.from_address(layout.address(frame, step.writes[0])).value
                if verdict != PASSED:
                    raise layout.failure(step, verdict)
        return [inputs[position] for position in layout.outputs]


class InterpreterExecutor(Executor):
    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        return InterpretedPlan(graph, donated)


def create_executor(device: str) -> Executor:
    triton_plans.require_extra("triton")
    return InterpreterExecutor()
