"""Run a plan one step at a time, on any device, so that each step can be timed or looked at."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from braze.ir.kernel import HostStep, Kernel, Storage
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.primitives.markers import PASSED
from braze.ir.symbolic import evaluate
from braze.runtime import memory
from braze.runtime.frames import Frame
from braze.runtime.host_steps import read_host_memory, run_host_step, write_host_memory
from braze.runtime.memory import Buffer
from braze.runtime.settings import counters

Reader = Callable[[Storage], NDArray[Any]]


class Inspector(Protocol):
    """`read` gives a buffer's elements, which hold only until the next step."""

    def before(self, read: Reader, numbers: Sequence[Any]) -> None: ...
    def after(self, position: int, read: Reader) -> None: ...


@dataclass(frozen=True)
class Stepper:
    plan: MemoryPlan
    layout: Frame
    # Runs a kernel on a frame, and waits for it. A device with a clock of its own returns the seconds.
    launch: Callable[[Any, bytes], object]
    prepare: Callable[[list[Buffer]], None] = lambda inputs: None  # May add to the inputs.
    allocate: Callable[[int], Buffer] = memory.allocate
    read: Callable[[int, int], NDArray[np.uint8]] = read_host_memory
    write: Callable[[int, NDArray[np.uint8]], None] = write_host_memory

    def run(
        self,
        inputs: list[Buffer],
        numbers: Sequence[Any],
        spans: list[tuple[float, float]] | None = None,
        inspectors: Sequence[Inspector] = (),
    ) -> list[Buffer]:
        """Do as a launch does. Add to `spans` when each step began and ended."""
        layout = self.layout
        self.prepare(inputs)
        inputs += map(self.allocate, layout.fresh_bytes)
        arena = self.allocate(layout.arena_bytes)
        frame = layout.pack(0, arena.address, *(buffer.address for buffer in inputs), *numbers)

        def read(storage: Storage) -> NDArray[Any]:
            if not (size := evaluate(storage.nbytes, layout.sizes)):
                return np.empty(0, storage.dtype.numpy)
            return self.read(layout.address(frame, storage), size).view(storage.dtype.numpy)

        for inspector in inspectors:
            inspector.before(read, numbers)
        for position, step in enumerate(self.plan.steps):
            began, seconds = time.perf_counter(), None
            if type(step) is HostStep:
                run_host_step(step, layout, frame, self.read, self.write)
            else:
                seconds = self.launch(step, frame)
                counters.kernels_launched += 1
            if spans is not None:
                spans.append((began, began + seconds if isinstance(seconds, float) else time.perf_counter()))
            for inspector in inspectors:
                inspector.after(position, read)
            checks = isinstance(step, Kernel) and step.check is not None
            if checks and (outcome := read(step.writes[0]).item()) != PASSED:
                assert isinstance(step, Kernel)
                raise layout.failure(step, outcome)
        return [inputs[position] for position in layout.outputs]
