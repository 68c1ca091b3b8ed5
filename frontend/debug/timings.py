"""Each kernel's time over many runs of its plan, and tables of such figures."""

from __future__ import annotations

import os
import statistics
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from braze.ir.kernel import HostStep, title_of
from braze.runtime.tracing.compilation import Bound
from braze.runtime.tracing.observers import Place, Run

# Of the distinct sets of lines that one plan has served, as a model's layers may share it.
MOST_CALLERS = 64
KEPT_SAMPLES = 101


def duration(seconds: float) -> str:
    unit, scale = next((x for x in (("s", 1.0), ("ms", 1e-3)) if seconds >= x[1]), ("us", 1e-6))
    return f"{seconds / scale:.{1 if seconds >= 10 * scale else 2}f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def short(place: Place) -> str:
    """Return a place without its folder. A tilde marks a line that is only a guess."""
    return "~" * (not place.exact) + os.path.basename(place.site)


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int]) -> str:
    """The columns in `left` are aligned to the left, and the rest to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    aligners = [str.ljust if column in left else str.rjust for column in range(len(header))]
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, line, widths)).rstrip()
        for line in lines
    )


class Sample(NamedTuple):
    seconds: float
    flops: int
    bytes: int


@dataclass
class KernelTiming:
    """A kernel or a host step. `seconds` is the total of its `runs`."""

    name: str
    form: str
    shape: list[int]  # Of its first result, on the first run.
    places: list[Place] = field(default_factory=list)
    runs: int = 0
    seconds: float = 0.0
    recent: deque[Sample] = field(default_factory=lambda: deque(maxlen=KEPT_SAMPLES), repr=False)

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(place.site for place in self.places))

    @property
    def typical(self) -> Sample:
        """The recent run of median time, which a cold start or a busy machine does not distort."""
        return statistics.median_low(self.recent or [Sample(0.0, 0, 0)])

    @property
    def rate(self) -> str:
        """A matrix product is judged by its arithmetic, and anything else by the memory that it moves."""
        seconds, flops, size = self.typical
        if not seconds:
            return ""
        rate = (flops or size) / seconds / 1e9
        return f"{rate:.{1 if rate >= 1 else 3}f} {'GFLOP/s' if flops else 'GB/s'}"


def call_names(bound: Bound, calls: Iterable[int]) -> str:
    return " + ".join(dict.fromkeys(bound.program.signatures[call].name for call in sorted(calls))) or "copy"


class PlanTimings:
    """What the runs of one plan have shown."""

    def __init__(self, run: Run) -> None:
        self.bound = bound = run.bound
        self.compilation = bound.compilation
        self.places, self.tier = run.places, run.tier
        self.runs, self.seconds = 0, 0.0
        self.kernels = [
            KernelTiming(
                call_names(bound, self.compilation.attribution.work[position].calls),
                title_of(step)
                if isinstance(step, HostStep)
                else step.form.value
                if step.check is None
                else "check",
                bound.shape(step.writes[0]),
            )
            for position, step in enumerate(self.compilation.steps)
        ]
        self._callers: set[Sequence[Place | None]] = set()
        self._note_places(run.places)

    def _note_places(self, places: Sequence[Place | None]) -> None:
        if places in self._callers or len(self._callers) >= MOST_CALLERS:
            return
        self._callers.add(places)
        for position, kernel in enumerate(self.kernels):
            own = [places[call] for call in self.compilation.attribution.work[position].calls]
            kernel.places = list(dict.fromkeys([*kernel.places, *(x for x in own if x and x.site)]))

    def add(self, run: Run) -> None:
        self._note_places(run.places)
        self.runs += 1
        self.seconds += run.busy_seconds
        for kernel, (began, ended), (flops, size) in zip(self.kernels, run.spans, run.bound.costs):
            kernel.runs += 1
            kernel.seconds += ended - began
            kernel.recent.append(Sample(ended - began, flops, size))


def kernel_table(kernels: Sequence[KernelTiming], calls: int) -> str:
    """`calls` is how often the measured code ran."""
    total = sum(kernel.typical.seconds * kernel.runs for kernel in kernels) or 1.0
    rows = [
        [
            x.form,
            str(x.shape),
            f"{x.runs / calls:.3g}",
            duration(x.typical.seconds),
            f"{x.typical.seconds * x.runs / total:.0%}",
            x.rate,
            f"{x.name} ({' '.join(dict.fromkeys(map(short, x.places)))})",
        ]
        for x in kernels
    ]
    return text_table(["kernel", "result", "runs", "time", "share", "rate", "calls"], rows, (0, 1, 6))
