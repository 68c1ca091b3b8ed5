"""Operations in flight, and the thread that moves them along.

MPI advances only inside its own calls. Without the thread, a rank that had started a collective and gone on
to compute, or to sleep, would hold up the ranks that are waiting for it.
"""

from __future__ import annotations

import collections
import itertools
import os
import threading
import time
from collections.abc import Callable, Generator, Hashable
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

# Each item is a test of whether the operation may go on. None of them blocks.
Steps: TypeAlias = Generator[Callable[[], Any], None, None]

# Each poll takes some microseconds from a core that kernels could use.
POLL_SECONDS = 0.002
# A waiting rank polls without a pause for this long, and then leaves its core to the late ones.
SPIN_SECONDS = 0.05


class DistError(RuntimeError):
    """Communication between ranks failed."""


_lock = threading.Lock()  # Held around every call of MPI.
_busy = threading.Event()
_lanes: dict[Hashable, collections.deque[Operation]] = {}
_by_ticket: WeakValueDictionary[int, Operation] = WeakValueDictionary()
_tickets = itertools.count()
_unseen: list[Operation] = []  # They failed, and no one has waited for them.


def _interrupted() -> None:
    raise DistError("interrupted while it was starting")


class Operation:
    """Starts when it is made, or when the earlier operations of its `lane` have ended."""

    def __init__(self, name: str, steps: Steps, lane: Hashable | None, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self.ticket = next(_tickets)
        self.done = False
        self.error: Exception | None = None
        # Left for whichever thread first waits.
        self.finish: Callable[[], None] | None = None
        self._steps = steps
        self._test: Callable[[], Any] = lambda: True
        _by_ticket[self.ticket] = self
        with _lock:
            _lanes.setdefault(self if lane is None else lane, collections.deque()).append(self)
            _busy.set()
        advance()

    def _advance(self) -> bool:
        try:
            while not self.done:
                try:
                    if not self._test():
                        return False
                except Exception as error:
                    self._test = self._steps.throw(error)
                else:
                    # Steps that Ctrl-C cut short would look like steps that ran to their end.
                    self._test = _interrupted
                    self._test = next(self._steps)
            return True
        except StopIteration:
            pass
        except Exception as error:
            self.error = error
            _unseen.append(self)
        self.done = True
        # A test may hold the operation's buffers.
        del self._test, self._steps
        return True

    def wait(self, timeout: float | None = None) -> None:
        began, timeout = time.monotonic(), timeout or self.timeout
        while not self.done:
            advance()
            waited = time.monotonic() - began
            if waited > timeout and not self.done:
                raise DistError(f"{self.name}: timed out after {timeout:g} s of waiting for other ranks")
            if waited < SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 200, POLL_SECONDS))
        if self.error is not None:
            if self in _unseen:
                _unseen.remove(self)
            raise DistError(f"{self.name}: {self.error}")
        if self.finish is not None:
            self.finish()
            self.finish = None


def advance() -> None:
    with _lock:
        for key, lane in list(_lanes.items()):
            while lane and lane[0]._advance():
                lane.popleft()
            if not lane:
                del _lanes[key]
        if not _lanes:
            _busy.clear()


def wait_for(ticket: int) -> None:
    if (operation := _by_ticket.get(ticket)) is None:
        raise DistError("a forked process cannot wait for the collectives of its parent")
    operation.wait()


def raise_unseen_error() -> None:
    if _unseen:
        _unseen[0].wait()


def _poll() -> None:
    while _busy.wait():
        time.sleep(POLL_SECONDS)
        advance()


def _after_fork() -> None:
    for lane in _lanes.values():
        for operation in lane:
            del _by_ticket[operation.ticket]
    _lanes.clear()
    _lock.release()


def start_thread() -> None:
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
    threading.Thread(target=_poll, name="braze collectives", daemon=True).start()


def stop_thread() -> None:
    """Forget what is still in flight, so that MPI can shut down with no call under way."""
    with _lock:
        _lanes.clear()
