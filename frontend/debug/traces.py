"""Gather what a stretch of a program compiles and runs, to explain it or to report on it."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from braze.core.backward.watchers import Block
from braze.core.tensor.tensors import Tensor
from braze.debug.causes import cause
from braze.debug.explanations import fusion_text
from braze.debug.pending import program_of
from braze.debug.timings import KernelTiming, PlanTimings, busy_seconds, counted, duration
from braze.ir.evaluator import StepFailed
from braze.runtime import completion, realize
from braze.runtime.callers import user_line
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node
from braze.runtime.rebuilds import Build
from braze.runtime.tracing.compilation import Bound, Compilation
from braze.runtime.tracing.observers import Run, places_of

# A report on pending tensors times their kernels this often, or for this long, after one run to warm up.
TIMED_RUNS, TIMED_SECONDS = 15, 0.5


@dataclass
class Realizes:
    """Those that one line forced for one reason. `plans` and `builds` are by the plan's number."""

    site: str
    cause: str
    count: int = 0
    seconds: float = 0.0
    plans: dict[int, None] = field(default_factory=dict)
    builds: list[tuple[int, Build]] = field(default_factory=list)


class Trace(Block):
    """Within `with`, calls note their lines and plans run a kernel at a time."""

    def __init__(self) -> None:
        self.plans: list[PlanTimings] = []
        self.realizes: dict[tuple[str, str], Realizes] = {}
        self._numbers: dict[Compilation, int] = {}

    def finished(self, run: Run | None) -> None:
        assert run is not None
        number = self._numbers.setdefault(run.bound.compilation, len(self.plans))
        if number == len(self.plans):
            self.plans.append(PlanTimings(run))
        self.plans[number].add(run)
        key = user_line(), cause()
        realizes = self.realizes.setdefault(key, Realizes(*key))
        realizes.count += 1
        realizes.seconds += busy_seconds(run)
        realizes.plans[number] = None
        realizes.builds += [(number, build) for build in run.builds]

    @property
    def kernels(self) -> list[KernelTiming]:
        return [kernel for plan in self.plans for kernel in plan.kernels]

    def explain(self) -> str:
        """Say what forced each realize, why each plan was built, and what kept its kernels apart."""
        lines = []
        for own in self.realizes.values():
            lines.append(f"{own.site}: {counted(own.count, 'realize')}, because {own.cause}")
            for number, build in own.builds:
                lines.append(
                    f"  built plan {number} in {duration(build.ended - build.began)}: {build.reason}"
                )
        for number, plan in enumerate(self.plans):
            lines += ["", f"plan {number}, run {counted(plan.runs, 'time')}:", fusion_text(plan)]
        return "\n".join(lines) or "Nothing was computed."

    def report(self, path: str | os.PathLike[str] = "report.html", title: str = "braze report") -> Path:
        """Write the HTML page, and return its path."""
        from braze.debug.page import write_page

        return write_page(Path(path), title, self.plans, list(self.realizes.values()))


def trace() -> Trace:
    """Return a context manager that gathers what its block compiles and runs."""
    return Trace()


def _pending_plan(tensors: Sequence[Tensor]) -> tuple[PlanTimings | None, list[Node]]:
    program, nodes = program_of(tensors)
    if program is None:
        return None, []
    return PlanTimings(Run(Bound(Compilation(program), program, {}), places_of(nodes))), nodes


def explain(*tensors: Tensor) -> str:
    """Say which kernels would compute these tensors, and why they are not fused further. Runs nothing."""
    with realize.lock:
        plan, _ = _pending_plan(tensors)
    return "Nothing is pending." if plan is None else fusion_text(plan)


def report(*tensors: Tensor, path: str | os.PathLike[str] = "report.html") -> Path:
    """Write the HTML page for what these tensors are waiting for, and return its path.

    The kernels run on the side, to be timed, and the tensors stay pending.
    """
    from braze.debug.page import write_page

    with realize.lock:
        completion.finish()
        plan, nodes = _pending_plan(tensors)
        notice = None if plan is None else _time(plan, nodes)
    return write_page(Path(path), "braze report", [] if plan is None else [plan], [], notice)


def _time(plan: PlanTimings, nodes: Sequence[Node]) -> str | None:
    """Return why the kernels could not be timed, if they could not."""
    if (stepper := plan.bound.stepper) is None:
        return None
    inputs = [node.buffer for node in nodes if node.buffer is not None]
    numbers = [number for node in nodes if node.signature.number_types for number in node.numbers]
    program, runs = plan.bound.program, list[Run]()
    while len(runs) < 2 or (len(runs) <= TIMED_RUNS and time.perf_counter() - runs[1].began < TIMED_SECONDS):
        own = list(inputs)
        for position in program.donated:  # The plan overwrites these, and the tensors still need them.
            size = program.signatures[position].type.nbytes
            own[position] = stepper.allocate(size)
            executor_for(program.device).copy(own[position], inputs[position], size)
        runs.append(Run(plan.bound, plan.places, began=time.perf_counter()))
        try:
            stepper.run(own, numbers, runs[-1].spans)
        except StepFailed as failure:
            name = nodes[failure.origin].signature.name
            return f"The kernels have no times, since {name} fails: {failure.error}"
        runs[-1].ended = time.perf_counter()
    for run in runs[1:]:
        plan.add(run)
    return None
