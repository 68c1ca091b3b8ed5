"""Get a rank's last words out. A launcher that is told to abort drops whatever it has not yet read."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import stat
import sys
import termios
import time

# A launcher whose own output is blocked must not keep a failed job alive.
PATIENCE_SECONDS = 10.0

# A rank shares this with its supervisor, so that only the first of them to know gives a reason.
_announced = mmap.mmap(-1, 1)


def _has_unread_bytes(descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
    return False


def withhold_reason() -> None:
    _announced[0] = 1


def announce_end(rank: int | None, reason: str) -> None:
    """Say why the job ends, and return once the launcher has taken that and all before it."""
    if not _announced[0]:
        withhold_reason()
        with contextlib.suppress(OSError):
            os.write(2, f"braze: rank {rank} {reason}; ending the job\n".encode(errors="backslashreplace"))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(map(_has_unread_bytes, (1, 2))) and time.monotonic() < deadline:
        time.sleep(0.002)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
