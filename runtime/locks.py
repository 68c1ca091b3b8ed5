"""The two locks of the runtime, in the order in which they are taken."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

from braze.backends import interrupts
from braze.runtime import completion

# One realize runs at a time: it reads reference counts, and it has the thread pool to itself.
lock = threading.RLock()
_compiler = threading.RLock()
for _own in (_compiler, lock):  # Before a fork, the handlers run last to first.
    _reset = _own._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=_own.acquire, after_in_parent=_own.release, after_in_child=_reset)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Build a plan. Meanwhile other threads may realize, so the caller must look at its nodes again."""
    with contextlib.ExitStack() as stack:
        if completion.depth == 1 and lock._is_owned():  # type: ignore[attr-defined]
            with interrupts.deferred():
                stack.callback(_resume)
                completion.depth = 0
                lock.release()
        stack.enter_context(_compiler)
        # A handler that read a tensor from here on would enter the compiler a second time.
        stack.enter_context(interrupts.deferred(keeps_interrupt=True))
        if gc.isenabled():  # Building makes many objects that stay alive: collections would add a fifth.
            stack.callback(gc.enable)
            gc.disable()
        yield


def _resume() -> None:
    with interrupts.deferred():
        lock.acquire()
        completion.depth = 1
        completion.finish()
