"""What forced the realize that is under way. It is read off the stack, so no caller has to say."""

from __future__ import annotations

import sys
from types import FrameType

# By module and function, or by module alone. The innermost frame that is listed decides. `{}` stands for
# the function that the user called.
CAUSES: dict[tuple[str, str | None], str] = {
    ("braze.runtime.realize", "_cut_before"): "many calls were pending, so the work was cut here",
    ("braze.runtime.realize", "record_array"): "pending work held many bytes of copied arrays",
    ("braze.autograd.engine", "run_backward"): "backward() first computes the previous backward pass",
    ("braze.autograd.detector", None): "anomaly detection reads each gradient",
    ("braze.optim.optimizer", None): "an optimizer's step computes all that is pending",
    ("braze.recording", "_apply_to_shared"): "a call reads shared memory, which could change later",
    ("braze.sharing", "write_shared"): "a write to shared memory cannot wait",
    ("braze.sharing", "replace_shared"): "a write to shared memory cannot wait",
    ("braze.sharing", "export"): "{} hands out the tensor's memory",
    ("braze.sharing", "read"): "{} reads the values",
    ("braze.ops.reading", "realize"): "{} asks for the values",
    ("braze.tracing", "compute_pending"): "the measured block ends",
}


def cause() -> str:
    found, called = None, ""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (module := frame.f_globals.get("__name__", "")).partition(".")[0] == "braze":
        code = frame.f_code
        found = found or CAUSES.get((module, code.co_name)) or CAUSES.get((module, None))
        if "<locals>" not in code.co_qualname:  # A decorator's wrapper has no name that a user knows.
            called = code.co_name
        frame = frame.f_back
    name = called if called.startswith("__") else called.strip("_").removesuffix("_method")
    return (found or "{} needs the pending work done").format(f"{name}()")
