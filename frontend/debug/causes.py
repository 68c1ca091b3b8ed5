"""What forced the realize that is under way. It is read off the stack, so no caller has to say."""

from __future__ import annotations

import sys
from typing import Any

from braze.autograd import detector
from braze.core.backward import engine, watchers
from braze.core.recording import applying, host_memory, pieces
from braze.ops import reading
from braze.optim import optimizer
from braze.runtime import realize
from braze.runtime.callers import own_frames

# By a function's code, or by a whole module. The innermost frame that is listed decides. `{}` stands for
# the function that the user called.
CAUSES: dict[Any, str] = {
    realize.cut_before.__code__: "many calls were pending, so the work was cut here",
    realize.note_stored.__code__: "pending work held many bytes of copied arrays",
    engine.run_backward.__code__: "backward() first computes the previous backward pass",
    detector: "anomaly detection reads each gradient",
    optimizer: "an optimizer's step computes all that is pending",
    applying._apply_to_shared.__code__: "a call reads shared memory, which could change later",
    host_memory.write_shared.__code__: "a write to shared memory cannot wait",
    host_memory.replace_shared.__code__: "a write to shared memory cannot wait",
    host_memory.export.__code__: "{} hands out the tensor's memory",
    host_memory.read.__code__: "{} reads the values",
    host_memory.read_number.__code__: "{} reads the values",
    host_memory.check_indices.__code__: "a bad index that is cheap to compute is refused at the call",
    pieces: "{} joins many pieces at once",
    reading.realize.__code__: "{} asks for the values",
    watchers.compute_pending.__code__: "the measured block ends",
}


def cause() -> str:
    found, called = None, ""
    for frame in own_frames():
        code = frame.f_code
        found = found or CAUSES.get(code) or CAUSES.get(sys.modules.get(frame.f_globals["__name__"]))
        if "<locals>" not in code.co_qualname:  # A decorator's wrapper has no name that a user knows.
            called = code.co_name
    name = called if called.startswith("__") else called.strip("_").removesuffix("_method")
    return (found or "{} needs the pending work done").format(f"{name}()")
