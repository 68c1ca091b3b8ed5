"""While anyone observes, every job of a realize passes through here. Otherwise none does."""

from __future__ import annotations

import copy
import functools
import linecache
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from braze.runtime import call_by_call, completion, plans, realize, rebuilds
from braze.runtime.bounded import remember
from braze.runtime.executors import Plan
from braze.runtime.lazy import Node, Signature
from braze.runtime.memory import Buffer
from braze.runtime.stepping import Inspector
from braze.runtime.tracing.compilation import Bound, Compilation


class Place(NamedTuple):
    """Where the user's program made a call. A gradient's call has the line of the call it differentiates."""

    site: str
    backward: bool
    exact: bool = True  # False if the line is merely the first to have made such a call.

    @property
    def text(self) -> str:
        """The line itself, if its file can be read."""
        file, _, number = self.site.rpartition(":")
        return linecache.getline(file, int(number)).strip() if number.isdecimal() else ""


def places_of(calls: Sequence[Node]) -> tuple[Place | None, ...]:
    return tuple([None if x.signature.stored else place_of_call(x) for x in calls])


def place_of_call(node: Node) -> Place:
    """Return the place that was noted while tracing, or else the best guess."""
    noted: Place | None = getattr(node, "place", None)
    if noted is not None:
        return noted
    name = node.signature.name
    return Place(
        node.signature.first_site, name.endswith("_backward") or name in ("seed", "accumulate"), False
    )


@dataclass
class Run:
    """One job. Its times are those of `time.perf_counter`."""

    bound: Bound
    places: Sequence[Place | None]  # By position in the program.
    builds: Sequence[rebuilds.Build] = ()  # The plans that its realize had to build.
    entered: float = 0.0  # What lies between this and `began` is the cost of tracing.
    began: float = 0.0
    ended: float = 0.0
    spans: list[tuple[float, float]] = field(default_factory=list)  # Of each step.
    tier: str = "fused"
    thread: int = field(default_factory=threading.get_native_id)

    @property
    def busy_seconds(self) -> float:
        """Where steps were timed, the tracer's own work between them does not count."""
        return sum(ended - began for began, ended in self.spans or [(self.began, self.ended)])


class Overhead:
    """The time that observing has taken, since the process began."""

    seconds = 0.0


class Observer:
    """Its methods are called within the realize, on the thread that asked for it."""

    steps = True  # Whether it wants plans run a step at a time. Only then is it told of runs.

    def watches(self, call: Node) -> bool:
        """Say whether to see a call that runs on its own as a job. If none wants to, it is only timed."""
        return True

    def timed(self, name: str, place: Place, seconds: float, builds: Sequence[rebuilds.Build]) -> None:
        """A call has run on its own, unwatched."""

    def starting(self, job: realize.Job, calls: Sequence[Node], numbers: Sequence[Any]) -> None:
        """`calls` are the nodes of the job's program, still pending."""

    def inspector(self, run: Run) -> Inspector | None:
        return None

    def abandoned(self) -> None:
        """The job has raised an error."""

    def finished(self, run: Run | None) -> None:
        """The job's results are in their nodes."""


_observers: list[Observer] = []
_builds: list[rebuilds.Build] = []
_compilations: WeakKeyDictionary[Plan, Compilation] = WeakKeyDictionary()
_bound: WeakKeyDictionary[realize.Job, Bound] = WeakKeyDictionary()


def add(observer: Observer) -> None:
    with realize.lock:
        if not _observers:
            rebuilds.listeners.append(_builds.append)
            realize.run_job, call_by_call.observed = _run_job, _runner_for
        _observers.append(observer)


def remove(observer: Observer) -> None:
    with realize.lock:
        _observers.remove(observer)
        if not _observers:
            rebuilds.listeners.remove(_builds.append)
            realize.run_job, call_by_call.observed = completion.run, None
            _builds.clear()


def active() -> Sequence[Observer]:
    return _observers


def _bound_for(job: realize.Job) -> Bound:
    if job not in _bound:
        variant, sizes = job.variant, job.values
        if variant.plan not in _compilations:
            _compilations[variant.plan] = Compilation(job.program, variant.pattern.sizes)
        _bound[job] = Bound(_compilations[variant.plan], job.program, sizes)
    return _bound[job]


_call_jobs: dict[Signature, call_by_call.CallJob] = {}
plans.bindings.append(_call_jobs)


def _runner_for(node: Node) -> Callable[[Node], None]:
    """Return what runs one call as a job that observers see, or else merely times it for them."""
    signature = node.signature
    for observer in _observers:
        if observer.watches(node):
            break
    else:
        return _run_timed
    job = _call_jobs.get(signature) or remember(_call_jobs, signature, call_by_call.CallJob(node))
    runner = functools.partial(job.run, run_job=_run_job)
    return functools.partial(call_by_call.with_own_base, runner) if job.overwrites else runner


def _run_timed(node: Node) -> None:
    name, place = node.signature.name, place_of_call(node)
    runner, began = call_by_call.runner_for(node), time.perf_counter()
    runner(node)
    ended = time.perf_counter()
    for observer in _observers:
        observer.timed(name, place, ended - began, _builds)
    _builds.clear()
    Overhead.seconds += time.perf_counter() - ended


def _run_job(job: Any, nodes: Sequence[Node], inputs: list[Buffer], numbers: Sequence[Any]) -> None:
    entered, observers, run = time.perf_counter(), list(_observers), None
    calls = [nodes[member] for member in job.members]
    for observer in observers:
        observer.starting(job, calls, numbers)
    if any(observer.steps for observer in observers):
        run = Run(_bound_for(job), places_of(calls), list(_builds), entered, tier=job.tier)
        if run.bound.stepper is not None:
            inspectors = [x for observer in observers if (x := observer.inspector(run)) is not None]
            job = copy.copy(job)
            job.launch = functools.partial(run.bound.stepper.run, spans=run.spans, inspectors=inspectors)
            job.uninterruptible = job.overwrites
        run.began = time.perf_counter()
    _builds.clear()
    try:
        completion.run(job, nodes, inputs, numbers)
    except BaseException:
        for observer in observers:
            observer.abandoned()
        raise
    if run is not None:
        run.ended = time.perf_counter()
    for observer in observers:
        observer.finished(run)
    if run is not None:
        Overhead.seconds += time.perf_counter() - entered - run.busy_seconds
