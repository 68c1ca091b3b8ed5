"""Profile a stretch of a program. What is pending is computed at its edges, so that no work crosses them."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import enum
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, Self

from braze import cuda
from braze.core.backward.watchers import Watcher, compute_pending
from braze.debug.causes import cause
from braze.debug.timings import call_names
from braze.ir.symbolic import evaluate
from braze.profiler import events
from braze.profiler.events import EventList, FunctionEvent
from braze.profiler.schedules import ProfilerAction
from braze.runtime.callers import user_line
from braze.runtime.tracing import observers
from braze.runtime.tracing.observers import Run

RECORDED = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


class ProfilerActivity(enum.Enum):
    CPU = 0
    XPU = 1
    CUDA = 2


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if cuda.is_available() else [])}


class _Log(Watcher):
    """The runs and labels of one cycle. They become events afterwards, so as not to slow the program."""

    def __init__(self) -> None:
        self.began = self.ended = time.perf_counter()
        self.thread = threading.get_native_id()
        self.runs: list[tuple[Run, str]] = []
        self.labels: list[FunctionEvent] = []

    def finished(self, run: Run | None) -> None:
        assert run is not None
        self.runs.append((run, f"{user_line()}: {cause()}"))

    def events(self, times_gpus: bool) -> list[FunctionEvent]:
        found: list[FunctionEvent] = []
        idle_since = {self.thread: self.began}
        for run, reason in self.runs:
            busy = run.builds[0].began if run.builds else run.entered
            found += _span(
                "[recording]", events.RECORDING, idle_since.get(run.thread, busy), busy, run.thread
            )
            for build in run.builds:
                found += _span(
                    "[compiling]", events.COMPILING, build.began, build.ended, run.thread, build.reason
                )
            found += _span("[tracing]", events.TRACING, run.entered, run.began, run.thread)
            found += _running(run, reason, times_gpus)
            idle_since[run.thread] = run.ended
        found += _span("[recording]", events.RECORDING, idle_since[self.thread], self.ended, self.thread)
        running, start = [event for event in found if event.category == events.RUNNING], attrgetter("start")
        for label in self.labels:
            first = bisect.bisect_left(running, label.start, key=start)
            end = bisect.bisect_left(running, label.start + label.cpu_time_total, key=start)
            inside = [event for event in running[first:end] if event.thread == label.thread]
            totals: dict[str, Any] = {name: sum(map(attrgetter(name), inside)) for name in events.TOTALS}
            found.append(dataclasses.replace(label, **totals))
        return sorted(found, key=start)


def _span(
    name: str, category: str, began: float, ended: float, thread: int, note: str = ""
) -> list[FunctionEvent]:
    """Return the event for a stretch of time, or no event if the stretch is empty."""
    event = FunctionEvent(name, category, began * 1e6, thread, (ended - began) * 1e6, note=note)
    return [event] if ended > began else []


def _running(run: Run, reason: str, times_gpus: bool) -> Iterator[FunctionEvent]:
    bound, on_gpu = run.bound, run.bound.program.device != "cpu"
    # Ahead of the first step, buffers are allocated and weights are packed.
    start = run.spans[0][0] if run.spans else run.ended
    yield from _span("[launching]", events.RUNNING, run.began, start, run.thread, reason)
    for position, (began, ended) in enumerate(run.spans):
        step, calls = bound.compilation.steps[position], bound.compilation.attribution.work[position].calls
        for event in _span(call_names(bound, calls), events.RUNNING, began, ended, run.thread):
            written = sum(evaluate(storage.nbytes, bound.sizes) for storage in step.writes)
            event.cpu_memory_usage, event.device_memory_usage = (0, written) if on_gpu else (written, 0)
            event.device_time_total = event.cpu_time_total * (on_gpu and times_gpus)
            event.flops, event.input_shapes = bound.costs[position][0], [bound.shape(x) for x in step.reads]
            event.stack = list(dict.fromkeys(x.site for call in calls if (x := run.places[call]) and x.site))
            yield event


class profile:
    """Shapes and lines are always kept, so `record_shapes` and `with_stack` only add columns to the table."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
    ) -> None:
        if with_modules:
            raise NotImplementedError(
                "profile: with_modules is not supported; with_stack gives each kernel's lines"
            )
        self.activities = set(ProfilerActivity if activities is None else activities)
        if not self.activities or not self.activities.issubset(ProfilerActivity):
            raise AssertionError(f"profile: activities must list some of ProfilerActivity, not {activities}")
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.step_num, self.current_action = 0, ProfilerAction.NONE
        columns = {
            "shapes": record_shapes,
            "memory": profile_memory,
            "stack": with_stack,
            "flops": with_flops,
        }
        self._columns = frozenset(name for name in columns if columns[name])
        self._events: EventList | None = None
        self._log: _Log | None = None
        self._step_began = 0.0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        self._leave(ending=True, computing=error_type is None)

    def start(self) -> None:
        if self._log is not None:
            raise RuntimeError("this profiler is already running")
        self._enter()

    def stop(self) -> None:
        self._leave(ending=True)

    def step(self) -> None:
        """Say that the next step of the loop begins."""
        self.step_num += 1
        self._leave(
            ending=self.current_action is ProfilerAction.RECORD_AND_SAVE or self._action() not in RECORDED
        )
        self._enter()

    def _action(self) -> ProfilerAction:
        return ProfilerAction.RECORD if self.schedule is None else self.schedule(self.step_num)

    def _enter(self) -> None:
        self.current_action = self._action()
        if self.current_action is not ProfilerAction.NONE and self._log is None:
            compute_pending()
            self._log = _Log()
            self._log.attach()
        self._step_began = time.perf_counter()

    def _leave(self, ending: bool, computing: bool = True) -> None:
        """End a step, and with `ending` the cycle. What a step of warming up saw is dropped."""
        if (log := self._log) is None:
            return
        recorded = self.current_action in RECORDED
        try:
            if computing:
                compute_pending()
        except BaseException:
            ending = True
            raise
        finally:
            log.ended = time.perf_counter()
            if ending or not recorded:
                log.detach()
                self._log = None
        if self.schedule is not None:
            log.labels += _span("ProfilerStep*", events.LABEL, self._step_began, log.ended, log.thread)
        if ending and recorded:
            earlier = self._events if self.acc_events and self._events else []
            self._events = EventList(
                [*earlier, *log.events(ProfilerActivity.CUDA in self.activities)], self._columns
            )
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def events(self) -> EventList:
        if self._events is None:
            raise RuntimeError(
                "the profiler has no results until it has stopped, or ended a cycle of its schedule"
            )
        return self._events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        return self.events().key_averages(group_by_input_shape, group_by_stack_n)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        self.events().export_chrome_trace(path)


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    """Label a block. Only while a profiler runs does it compute what is pending at its edges."""
    logs = [observer for observer in observers.active() if isinstance(observer, _Log)]
    if not logs:
        yield
        return
    compute_pending()
    began = time.perf_counter()
    try:
        yield
        compute_pending()
    finally:
        for log in logs:
            log.labels += _span(
                name, events.LABEL, began, time.perf_counter(), threading.get_native_id(), args or ""
            )


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """Return an `on_trace_ready` that writes each cycle's Chrome trace into a folder."""

    def write(profiler: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'{socket.gethostname()}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        profiler.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return write
