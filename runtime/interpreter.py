"""Runs CPU tensors through the GPU backend's kernels, on Triton's interpreter."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from braze.ir.graph import Graph
from braze.ir.kernel import Kernel
from braze.ir.symbolic import evaluate
from braze.runtime import triton_plans
from braze.runtime.executors import Executor, Launch, Plan
from braze.runtime.frames import Frame
from braze.runtime.stepping import Stepper

_STATUS = np.zeros(1, np.int64)  # Checks raise at once here, so it is never set.


class InterpretedPlan(triton_plans.TritonPlan):
    def bind(self, sizes: Mapping[str, int]) -> Launch:
        return self.stepper(sizes).run

    def stepper(self, sizes: Mapping[str, int]) -> Stepper:
        layout = Frame(self.memory, sizes, triton_plans.ALIGNMENT)
        return Stepper(self.memory, layout, functools.partial(self._launch, layout))

    def _launch(self, layout: Frame, kernel: Kernel, frame: bytes) -> None:
        from braze.backends.triton.interpreter import interpret

        code, words = self.codes[kernel], np.frombuffer(frame, np.int64).tolist()
        arguments = [words[slot] + offset for slot, offset in layout.arguments(code.interface)]
        buffers = [
            (layout.address(frame, storage), evaluate(storage.nbytes, layout.sizes))
            for storage in code.interface.storages
        ]
        source, programs = code.specialised(layout.sizes), evaluate(code.programs, layout.sizes)
        interpret(source, programs, [*arguments, _STATUS.ctypes.data], [*buffers, (_STATUS.ctypes.data, 8)])


class InterpreterExecutor(Executor):
    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        return InterpretedPlan(graph, donated)


def create_executor(device: str) -> Executor:
    triton_plans.require_extra("triton")
    return InterpreterExecutor()
