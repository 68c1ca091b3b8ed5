"""Gather what a stretch of a program compiles and runs, to explain it or to report on it."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from braze.core.backward.watchers import Block
from braze.core.tensor.tensors import Tensor
from braze.debug.causes import cause
from braze.debug.explanations import fusion_text
from braze.debug.pending import program_of
from braze.debug.timings import KernelTiming, PlanTimings, counted, duration
from braze.ir.evaluator import StepFailed
from braze.runtime import completion, realize
from braze.runtime.callers import user_line
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node
from braze.runtime.rebuilds import Build
from braze.runtime.tracing.compilation import Bound, Compilation
from braze.runtime.tracing.observers import Overhead, Place, Run, place_of_call, places_of

# A report on pending tensors times their kernels this often, or for this long, after one run to warm up.
TIMED_RUNS, TIMED_SECONDS = 15, 0.5
# Of one line's calls that run on their own, these are run a kernel at a time. That takes far longer.
FIRST_WATCHED, WATCHED_EVERY = 16, 512
TIERS = {"calls": "call by call", "fused": "fused"}


@dataclass
class Realizes:
    """Those that one line forced for one reason. `plans` and `builds` are by the plan's number."""

    site: str
    cause: str
    count: int = 0
    seconds: float = 0.0
    plans: dict[int, None] = field(default_factory=dict)
    builds: list[tuple[int | None, Build]] = field(default_factory=list)  # None if it was never watched.
    tiers: Counter[tuple[str, str]] = field(default_factory=Counter)  # With the reason for each.

    def tier_lines(self) -> list[str]:
        return [f"{count} {TIERS[tier]}: {why}" for (tier, why), count in self.tiers.most_common()]


@dataclass
class LoneCalls:
    """The calls of one name, from one line, that ran on their own."""

    name: str
    place: Place
    count: int = 0
    seconds: float = 0.0


class Trace(Block):
    """Within `with`, calls note their lines and plans run a kernel at a time.

    With `samples`, that is so for only some of a line's calls that run on their own. The rest are just timed.
    """

    def __init__(self, samples: bool = True) -> None:
        self.plans: list[PlanTimings] = []
        self.realizes: dict[tuple[str, str], Realizes] = {}
        self.lone_calls: dict[tuple[str, Place | None], LoneCalls] = {}
        self.samples, self.seconds, self.overhead = samples, 0.0, 0.0
        self._numbers: dict[Compilation, int] = {}
        self._latest: tuple[int, Realizes] | None = None

    def attach(self) -> None:
        super().attach()
        self._began = time.perf_counter(), Overhead.seconds

    def detach(self) -> None:
        self.seconds += time.perf_counter() - self._began[0]
        self.overhead += Overhead.seconds - self._began[1]
        super().detach()

    def watches(self, call: Node) -> bool:
        own = self.lone_calls.get((call.signature.name, place_of_call(call)))
        return own is None or not self.samples or own.count < FIRST_WATCHED or not own.count % WATCHED_EVERY

    def timed(self, name: str, place: Place, seconds: float, builds: Sequence[Build]) -> None:
        self._count(name, place, seconds)
        realizes = self._current("calls")
        realizes.seconds += seconds
        if builds:
            realizes.builds += [(None, build) for build in builds]

    def finished(self, run: Run | None) -> None:
        assert run is not None
        number = self._numbers.setdefault(run.bound.compilation, len(self.plans))
        if number == len(self.plans):
            self.plans.append(PlanTimings(run))
        self.plans[number].add(run)
        realizes = self._current(run.tier)
        realizes.seconds += run.busy_seconds
        realizes.plans[number] = None
        realizes.builds += [(number, build) for build in run.builds]
        if run.tier == "calls":
            signature, place = next(x for x in zip(run.bound.program.signatures, run.places) if x[1])
            self._count(signature.name, place, run.busy_seconds)  # type: ignore[arg-type]

    def _count(self, name: str, place: Place, seconds: float) -> None:
        own = self.lone_calls.get((name, place)) or self.lone_calls.setdefault(
            (name, place), LoneCalls(name, place)
        )
        own.count, own.seconds = own.count + 1, own.seconds + seconds

    def _current(self, tier: str) -> Realizes:
        """Return the entry of the realize that is under way, which is counted when it is first seen."""
        if self._latest is None or self._latest[0] != completion.scans:
            key = user_line(), cause()
            realizes = self.realizes.get(key) or self.realizes.setdefault(key, Realizes(*key))
            realizes.count += 1
            realizes.tiers[tier, realize.reason] += 1
            self._latest = completion.scans, realizes
        return self._latest[1]

    @property
    def kernels(self) -> list[KernelTiming]:
        return [kernel for plan in self.plans for kernel in plan.kernels]

    def account(self) -> str:
        """Say where the time of the finished block went."""
        realizes = self.realizes.values()
        parts = {
            "running": sum(own.seconds for own in realizes),
            "compiling": sum(build.ended - build.began for own in realizes for _, build in own.builds),
            "tracing": self.overhead,
        }
        parts["in Python"] = max(self.seconds - sum(parts.values()), 0)
        return f"{duration(self.seconds)}: " + ", ".join(f"{duration(x)} {name}" for name, x in parts.items())

    def explain(self) -> str:
        """Say what forced each realize and chose its tier, why plans were built, and what did not fuse."""
        lines = []
        for own in self.realizes.values():
            lines.append(f"{own.site}: {counted(own.count, 'realize')}, because {own.cause}")
            lines += [f"  {line}" for line in own.tier_lines()]
            for number, build in own.builds:
                name = "a plan" if number is None else f"plan {number}"
                lines.append(f"  built {name} in {duration(build.ended - build.began)}: {build.reason}")
        for number, plan in enumerate(self.plans):
            what = "of one call, watched" if plan.tier == "calls" else "run"
            lines += ["", f"plan {number}, {what} {counted(plan.runs, 'time')}:", fusion_text(plan)]
        return "\n".join([*lines, "", f"In all {self.account()}"]) if lines else "Nothing was computed."

    def report(self, path: str | os.PathLike[str] = "report.html", title: str = "braze report") -> Path:
        """Write the HTML page, and return its path."""
        from braze.debug.page import write_page

        return write_page(Path(path), title, self.plans, self)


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
    return write_page(Path(path), "braze report", [] if plan is None else [plan], None, notice)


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
