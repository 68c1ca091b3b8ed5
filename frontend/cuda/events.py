"""Markers in a GPU's stream, for timing."""

from __future__ import annotations

from typing import Any

from braze.cuda.selection import executor_of
from braze.runtime import realize
from braze.runtime.cuda.driver import BLOCKING_SYNC, DISABLE_TIMING, Gpu


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._flags = BLOCKING_SYNC * blocking | DISABLE_TIMING * (not enable_timing)
        self._gpu: Gpu | None = None
        self._handle: Any = None

    def record(self, stream: Any = None) -> None:
        """Mark the point after all that this thread has asked for so far, starting what is pending."""
        realize.settle()
        if self._gpu is None:
            self._gpu = executor_of(stream and stream.device).gpu
            self._handle = self._gpu.call("cuEventCreate", self._flags)
            self._gpu.when_dead(self, "cuEventDestroy", self._handle)
        self._gpu.call("cuEventRecord", self._handle, self._gpu.stream)

    def wait(self, stream: Any = None) -> None:
        """Later work follows the event already."""

    def synchronize(self) -> None:
        if self._gpu is not None:
            self._gpu.call("cuEventSynchronize", self._handle)

    def query(self) -> bool:
        return self._gpu is None or self._gpu.has_reached(self._handle)

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to another. Both must have completed."""
        if (self._flags | end_event._flags) & DISABLE_TIMING:
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._gpu is None or end_event._gpu is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if not (self.query() and end_event.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        milliseconds: float = self._gpu.call("cuEventElapsedTime", self._handle, end_event._handle)
        return milliseconds
