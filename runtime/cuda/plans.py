"""Plans on a GPU: batches of kernels, cut only by the steps that NumPy runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from braze.backends.triton import compiler
from braze.backends.triton.verdicts import VERDICT
from braze.ir.evaluator import StepFailed
from braze.ir.graph import Graph
from braze.ir.kernel import HostStep, Kernel
from braze.ir.symbolic import evaluate
from braze.runtime import triton_plans
from braze.runtime.completion import Speculative
from braze.runtime.cuda import launches, tuning
from braze.runtime.cuda.flights import FAILED, Flights
from braze.runtime.cuda.launches import Batch, KernelLaunch
from braze.runtime.executors import Launch
from braze.runtime.frames import ZERO_SLOT, Frame
from braze.runtime.host_steps import run_host_step
from braze.runtime.lazy import Node
from braze.runtime.memory import Buffer
from braze.runtime.settings import counters
from braze.runtime.stepping import Stepper

TICKET_SLOT = -1  # A launch adds its first ticket to the frame.


class CudaPlan(triton_plans.TritonPlan):
    def __init__(self, tuner: tuning.Tuner, flights: Flights, graph: Graph, donated: Sequence[int]) -> None:
        self.tuner, self.flights, self.gpu = tuner, flights, tuner.gpu
        self.capability = self.gpu.capability
        super().__init__(graph, donated, self.gpu.shared_limit)
        # The seconds that each kernel whose tiling is still a guess has taken, at the least.
        self.untuned = {step: 0.0 for step in self.codes if not self._takes_known_tiling(step)}
        self.edition = 0  # Counts the changes of tiling.

    def _takes_known_tiling(self, kernel: Kernel) -> bool:
        if (best := self.tuner.known(kernel, self.choices[kernel])) is not None:
            self.codes[kernel] = best
        return best is not None

    def credit(self, floors: Mapping[Kernel, float], runs: int) -> None:
        """Count some runs, and tune the kernels that have earned it."""
        for kernel in self.untuned:
            self.untuned[kernel] += runs * floors[kernel]
        if earned := self.tuner.earning(self.untuned):
            self.tuner.tune({kernel: self.choices[kernel] for kernel in earned})
            self.untuned = {
                kernel: seconds
                for kernel, seconds in self.untuned.items()
                if not self._takes_known_tiling(kernel) and kernel not in earned
            }
            self.edition += 1

    def loaded(self, layout: Frame) -> dict[Kernel, KernelLaunch]:
        """Return the launch of each kernel that has work at these sizes. The driver refuses an empty grid."""
        sizes, gpu = layout.sizes, self.gpu
        untried = {step: list(codes) for step, codes in self.choices.items()}
        while True:
            codes = {step: code for step, code in self.codes.items() if evaluate(code.programs, sizes)}
            sources = [code.specialised(sizes) for code in codes.values()]
            binaries = compiler.binaries(sources, gpu.capability)
            # If no tiling fits, loading says so.
            lacking = [
                step for step, x in zip(codes, binaries) if launches.shortage(gpu, x) and untried[step]
            ]
            if not lacking:
                break
            self.codes.update({step: untried[step].pop(0) for step in lacking})
        status = (ZERO_SLOT, self.flights.status)
        return {
            step: (
                launches.load(gpu, source),
                evaluate(code.programs, sizes),
                [*layout.arguments(code.interface), status],
            )
            for (step, code), source in zip(codes.items(), sources)
        }

    def bind(self, sizes: Mapping[str, int]) -> Launch:
        return CudaLaunch(self, Frame(self.memory, sizes, triton_plans.ALIGNMENT))

    def stepper(self, sizes: Mapping[str, int]) -> Stepper:
        layout, memory = Frame(self.memory, sizes, triton_plans.ALIGNMENT), self.tuner.memory
        batches = {step: Batch(self.gpu, [launch]) for step, launch in self.loaded(layout).items()}

        def launch(kernel: Kernel, frame: bytes) -> float:
            return (
                self.tuner.seconds(batches[kernel], np.frombuffer(frame, np.int64))
                if kernel in batches
                else 0
            )

        def prepare(inputs: list[Buffer]) -> None:
            self.flights.confirm()

        return Stepper(self.memory, layout, launch, prepare, memory.allocate, memory.read, memory.write)


class CudaLaunch(Speculative):
    def __init__(self, plan: CudaPlan, layout: Frame) -> None:
        self.plan, self.layout = plan, layout
        self.checks = [x for x in plan.memory.steps if isinstance(x, Kernel) and x.check is not None]
        self.fresh_bytes = sum(layout.fresh_bytes)
        self.floors = {kernel: tuning.floor_seconds(kernel, layout.sizes) for kernel in plan.untuned}
        self.runs_per_credit = tuning.runs_per_credit(sum(self.floors.values()))
        self.runs = 0
        self._prepare()

    def _prepare(self) -> None:
        plan, flights = self.plan, self.plan.flights
        loaded, self.edition = plan.loaded(self.layout), plan.edition
        # Each batch of kernels, and the host step after it.
        self.actions: list[tuple[Batch | None, HostStep | None]] = []
        kernels: list[KernelLaunch] = []
        for step in [*plan.memory.steps, None]:
            if not isinstance(step, Kernel):
                self.actions.append((Batch(plan.gpu, kernels) if kernels else None, step))
                kernels = []
                continue
            kernels += [loaded[step]] if step in loaded else []
            if step.check is not None:
                words = [(ZERO_SLOT, flights.status), (ZERO_SLOT, flights.mirror_address)]
                arguments = [
                    self.layout.place(step.writes[0]),
                    *words,
                    (TICKET_SLOT, self.checks.index(step)),
                ]
                kernels.append((launches.load(plan.gpu, VERDICT), 1, arguments))

    def depart(self, nodes: Sequence[Node], operands: Sequence[Sequence[int]]) -> None:
        self.plan.flights.depart(nodes, operands, len(self.checks), self._failure, self.fresh_bytes)

    def _failure(self, check: int, offender: int) -> StepFailed:
        return self.layout.failure(self.checks[check], offender)

    def __call__(self, inputs: list[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
        if not self.checks:
            return self._run(inputs, numbers)
        gpu, flights = self.plan.gpu, self.plan.flights
        try:
            try:
                return self._run(inputs, numbers)
            finally:
                gpu.call("cuEventRecord", flights.latest_check, gpu.stream)
        except BaseException:
            flights.land_all()  # Or later launches would wait for verdicts that never come.
            raise

    def _run(self, inputs: list[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
        plan, layout, flights = self.plan, self.layout, self.plan.flights
        gpu, memory, ticket = plan.gpu, plan.tuner.memory, flights.next_ticket - len(self.checks)
        if plan.untuned:
            if not self.runs % self.runs_per_credit:
                plan.credit(self.floors, min(self.runs, self.runs_per_credit) or 1)
            self.runs += 1
        if self.edition != plan.edition:
            self._prepare()
        # The arena is freed first, so taking it last gives each buffer the same block on the next run.
        inputs += map(memory.allocate, layout.fresh_bytes)
        arena = memory.allocate(layout.arena_bytes)
        frame = layout.pack(0, arena.address, *(buffer.address for buffer in inputs), *numbers)
        words = np.frombuffer(frame + ticket.to_bytes(8, "little"), np.int64)
        for batch, step in self.actions:
            if batch is not None:
                batch.run(words)
                counters.kernels_launched += len(batch.kernels)
            if step is not None:
                gpu.synchronize()
                if flights.mirror[FAILED]:  # Its operands were never computed.
                    break
                run_host_step(step, layout, frame, memory.read, memory.write)
        return [inputs[position] for position in layout.outputs]
