"""Hold back Python's signal handlers around work that must neither stop halfway nor be entered again."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each result in an enum, at 20 times the cost.
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_SIGNALS = tuple(map(int, signal.valid_signals()))


@contextlib.contextmanager
def deferred(keeps_interrupt: bool = False) -> Iterator[None]:
    """Run the handlers of the signals that arrive in the block once it has ended.

    With `keeps_interrupt`, Python's own handler of Ctrl-C still raises at once.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    exempt = signal.default_int_handler if keeps_interrupt else None
    found = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS))
    handlers = {number: handler for number, handler in found if callable(handler) and handler is not exempt}
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)

    with contextlib.ExitStack() as stack:
        stack.callback(
            lambda: [handlers[number](number, sys._getframe()) for number in dict.fromkeys(received)]
        )
        for number, handler in handlers.items():
            stack.callback(_signal.signal, number, handler)
            _signal.signal(number, note)
        yield
