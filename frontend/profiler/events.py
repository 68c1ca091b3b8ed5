"""What the profiler saw, as a table and as a Chrome trace. Times are in microseconds, as in PyTorch."""

from __future__ import annotations

import dataclasses
import gzip
import json
import os
from dataclasses import dataclass, field
from typing import Any

from braze.debug.timings import duration, text_table

RECORDING, COMPILING, RUNNING, TRACING, LABEL = "recording", "compiling", "running", "tracing", "label"
# The trace has a row for each of these on each thread.
CATEGORIES = (LABEL, RECORDING, COMPILING, RUNNING, TRACING)
SORT_KEYS = ("count", "flops", "cpu_time", "device_time") + tuple(
    f"{own}{device}_{figure}"
    for own in ("", "self_")
    for device in ("cpu", "device")
    for figure in ("time_total", "memory_usage")
)


@dataclass
class FunctionEvent:
    """One span of time or, from `key_averages`, the sum of `count` of them.

    A kernel's memory usage is the size of the buffers that it writes. A label's figures include its kernels'.
    """

    name: str
    category: str
    start: float
    thread: int
    cpu_time_total: float
    device_time_total: float = 0.0
    cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    flops: int = 0
    count: int = 1
    input_shapes: list[list[int]] = field(default_factory=list)
    stack: list[str] = field(default_factory=list)
    note: str = ""

    @property
    def key(self) -> str:
        return self.name

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count

    @property
    def device_time(self) -> float:
        return self.device_time_total / self.count

    def __getattr__(self, name: str) -> Any:
        """Nothing but a label holds other events, so a `self_` figure is either the whole or nothing."""
        if name.startswith("self_") and name in SORT_KEYS:
            return 0 if self.category == LABEL else getattr(self, name.removeprefix("self_"))
        raise AttributeError(f"a profiler event has no attribute {name!r}")


TOTALS = ("device_time_total", "cpu_memory_usage", "device_memory_usage", "flops")


def _bytes(size: int) -> str:
    unit, scale = next(
        (x for x in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)) if size >= x[1]), ("B", 1)
    )
    return f"{size / scale:.{2 * (scale > 1)}f} {unit}"


class EventList(list[FunctionEvent]):
    def __init__(self, events: Any = (), columns: frozenset[str] = frozenset()) -> None:
        """`columns` names the optional ones: memory, flops, shapes and stack."""
        super().__init__(events)
        self.columns = columns

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        sums: dict[Any, FunctionEvent] = {}
        for event in self:
            shapes, stack = event.input_shapes * group_by_input_shape, event.stack[:group_by_stack_n]
            key = (event.name, event.category, repr(shapes), *stack)
            if key not in sums:
                sums[key] = dataclasses.replace(event, input_shapes=shapes, stack=stack, note="")
                continue
            for name in ("count", "cpu_time_total", *TOTALS):
                setattr(sums[key], name, getattr(sums[key], name) + getattr(event, name))
        grouping = {"shapes": group_by_input_shape, "stack": group_by_stack_n}
        columns = self.columns.difference(grouping).union(name for name in grouping if grouping[name])
        return EventList(sums.values(), columns)

    @property
    def self_cpu_time_total(self) -> float:
        return float(sum(event.self_cpu_time_total for event in self))

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
    ) -> str:
        events = list(self)
        if sort_by is not None:
            if (figure := sort_by.replace("cuda", "device")) not in SORT_KEYS:
                raise AttributeError(f"table: cannot sort by {sort_by!r}; choose from {', '.join(SORT_KEYS)}")
            events.sort(key=lambda event: getattr(event, figure), reverse=True)
        total, on_device = self.self_cpu_time_total or 1.0, any(event.device_time_total for event in self)

        def cut(text: str, width: int) -> str:
            return text if len(text) <= width else text[: max(width - 3, 0)] + "..."

        columns: dict[str, Any] = {
            "Name": lambda x: cut(x.name, max_name_column_width),
            "Self CPU %": lambda x: f"{x.self_cpu_time_total / total:.1%}",
            "Self CPU": lambda x: duration(x.self_cpu_time_total / 1e6),
            "CPU total": lambda x: duration(x.cpu_time_total / 1e6),
            "CPU time avg": lambda x: duration(x.cpu_time / 1e6),
            "CUDA total": on_device and (lambda x: duration(x.device_time_total / 1e6)),
            "Written": "memory" in self.columns
            and (lambda x: _bytes(x.cpu_memory_usage + x.device_memory_usage)),
            "# of Calls": lambda x: str(x.count),
            "GFLOP/s": "flops" in self.columns
            and (lambda x: f"{x.flops / x.cpu_time_total / 1e3:.1f}" if x.flops else ""),
            "Input Shapes": "shapes" in self.columns
            and (lambda x: cut(str(x.input_shapes or ""), max_shapes_column_width)),
            "Source Location": "stack" in self.columns
            and (lambda x: cut(" ".join(map(os.path.basename, x.stack)), max_src_column_width)),
        }
        shown = {name: cell for name, cell in columns.items() if cell}
        rows = [
            [cell(event) for cell in shown.values()]
            for event in events[: row_limit if row_limit > 0 else None]
        ]
        left = [
            column for column, name in enumerate(shown) if name in ("Name", "Input Shapes", "Source Location")
        ]
        phases = {
            x: sum(event.cpu_time_total for event in self if event.category == x) for x in CATEGORIES[1:]
        }
        split = ", ".join(f"{name} {duration(time / 1e6)}" for name, time in phases.items())
        footer = f"Self CPU time total: {duration(self.self_cpu_time_total / 1e6)} ({split})"
        return "\n".join(filter(None, [header, text_table(list(shown), rows, left), footer]))

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that chrome://tracing and Perfetto open, compressed if the name ends in `.gz`."""
        threads, process = list(dict.fromkeys(event.thread for event in self)), os.getpid()
        rows = {
            (x.thread, x.category): threads.index(x.thread) * len(CATEGORIES)
            + CATEGORIES.index(x.category)
            + 1
            for x in self
        }
        entries: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": row}
            | {"args": {"name": category if len(threads) == 1 else f"{category}, thread {thread}"}}
            for (thread, category), row in rows.items()
        ]
        for event in self:
            facts = {
                "Input Dims": event.input_shapes,
                "lines": event.stack,
                "flops": event.flops,
                "note": event.note,
            }
            entries.append(
                {"ph": "X", "name": event.name, "cat": event.category, "pid": process}
                | {"tid": rows[event.thread, event.category], "ts": event.start, "dur": event.cpu_time_total}
                | {"args": {name: fact for name, fact in facts.items() if fact}}
            )
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "wt", encoding="utf-8") as file:
            json.dump({"traceEvents": entries, "displayTimeUnit": "ms"}, file)
