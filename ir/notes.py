"""What passes tell the debugging tools. Nothing is kept unless a tool is listening."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from braze.ir.kernel import Storage
from braze.ir.value import Value


@dataclass
class Notes:
    # Is shown each pass's name and result: a graph, from `lower` on a schedule, and last the plan.
    observe: Callable[[str, Any], None]
    # From lowering: the buffer of each stored value, or of a result of a primitive that has several.
    storages: dict[Value | tuple[Value, int], Storage] = field(default_factory=dict)
    # From lowering: the dimension of a value that lies last in memory, if not the last.
    fastest: dict[Value, int] = field(default_factory=dict)
    # From fusion: a buffer, what a kernel that reads it writes, and why it did not join the buffer's writer.
    refusals: list[tuple[Storage, list[Storage], str]] = field(default_factory=list)


listener: ContextVar[Notes | None] = ContextVar("listener", default=None)
