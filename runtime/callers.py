"""Who is calling: the Python stack, told apart into braze's frames and the user's."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, FrameType


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_own(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "")[:6] in ("braze", "braze.")


def own_frames() -> Iterator[FrameType]:
    """Yield braze's frames, out to the one that the user called."""
    for frame in frames_from(sys._getframe(1)):
        if not is_own(frame):
            return
        yield frame


def user_frames() -> Iterator[FrameType]:
    return (frame for frame in frames_from(sys._getframe(1)) if not is_own(frame))


def user_place() -> tuple[CodeType, int]:
    """Return the user's code and the offset in it. Only `line_at` takes the time to find the line."""
    frame = sys._getframe(1)
    while is_own(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def line_at(code: CodeType, offset: int) -> str:
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return f"{code.co_filename}:{line}"


def user_line() -> str:
    for frame in frames_from(sys._getframe(1)):
        if not is_own(frame):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return "an unknown line"
