"""Time a user's function. Timing a lazy call by hand measures only its recording."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from braze.core.backward.watchers import compute_pending
from braze.core.tensor.nested import tensors_in
from braze.debug.timings import KernelTiming, counted, duration, kernel_table
from braze.debug.traces import Trace
from braze.ops.reading import realize
from braze.runtime.settings import counters

# A second call often builds a plan of its own, as when an optimizer has made its state.
MOST_WARM_UPS = 5
FEWEST_CALLS = 3
TRACED_CALLS = 20


@dataclass(repr=False)
class Benchmark:
    """Times are in seconds. `kernels` comes from `traced_calls` more calls, run kernel by kernel."""

    first: float
    times: list[float]
    plans_built: int  # During the steady calls.
    kernels: list[KernelTiming]
    traced_calls: int

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    def __repr__(self) -> str:
        spread = f"median of {len(self.times)}; best {duration(min(self.times))}"
        lines = [f"first call: {duration(self.first)}", f"steady:     {duration(self.median)} ({spread})"]
        if self.plans_built:
            lines.append(
                f"The steady calls built {counted(self.plans_built, 'plan')}: debug.trace() says why."
            )
        table = kernel_table(self.kernels, self.traced_calls) if self.kernels else "No kernel ran."
        return "\n".join([*lines, table])


def _wait_for_devices() -> None:
    if cuda := sys.modules.get("braze.runtime.cuda.executor"):
        for executor in cuda.opened.values():
            executor.synchronize()


def benchmark(function: Callable[..., Any], *arguments: Any, seconds: float = 0.5) -> Benchmark:
    """Call `function(*arguments)` for about `seconds`, each time computing its results and its writes."""
    if not callable(function):
        raise TypeError(
            f"benchmark: expected a function and then its arguments, not {type(function).__name__}"
        )
    if not 0 <= seconds < float("inf"):
        raise ValueError(f"benchmark: seconds must be finite and not negative, not {seconds}")

    def timed() -> float:
        began = time.perf_counter()
        result = function(*arguments)
        realize(*tensors_in(result))
        compute_pending()
        _wait_for_devices()
        return time.perf_counter() - began

    # Or else the making of the arguments would fuse into the function, and count as its work.
    realize(*tensors_in(arguments))
    compute_pending()
    _wait_for_devices()
    first = timed()
    for _ in range(MOST_WARM_UPS):
        built = counters.plans_built
        timed()
        if counters.plans_built == built:
            break
    built, deadline = counters.plans_built, time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(timed())
    built = counters.plans_built - built
    traced_calls = min(TRACED_CALLS, len(times))
    with Trace(samples=False) as trace:
        for _ in range(traced_calls):
            timed()
    return Benchmark(first, times, built, trace.kernels, traced_calls)
