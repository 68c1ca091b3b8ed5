"""`torch.futures`, on the standard library's."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Future(Generic[T]):
    def __init__(self, *, devices: Any = None) -> None:
        """`devices` asks for streams to be kept in order, and each GPU has only one."""
        self._inner: concurrent.futures.Future[T] = concurrent.futures.Future()

    def done(self) -> bool:
        return self._inner.done()

    def wait(self) -> T:
        return self._inner.result()

    def value(self) -> T:
        if not self.done():
            raise RuntimeError("the future has no value yet")
        return self.wait()

    def _settle(self, setter: Callable[[Any], None], outcome: Any) -> None:
        try:
            setter(outcome)
        except concurrent.futures.InvalidStateError:
            raise RuntimeError("a future can be completed only once") from None

    def set_result(self, result: T) -> None:
        self._settle(self._inner.set_result, result)

    def set_exception(self, result: Exception) -> None:
        self._settle(self._inner.set_exception, result)

    def add_done_callback(self, callback: Callable[[Future[T]], Any]) -> None:
        self._inner.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Future[T]], Any]) -> Future[Any]:
        """Return a future for what `callback` makes of this one, once it is done."""
        following = Future[Any]()

        def run(_: Any) -> None:
            try:
                following.set_result(callback(self))
            except Exception as error:
                failure = RuntimeError(f"the callback raised {error!r}")
                failure.__cause__ = error
                following.set_exception(failure)

        self.add_done_callback(run)
        return following


def collect_all(futures: list[Future[Any]]) -> Future[list[Future[Any]]]:
    collected, waiting = Future[list[Future[Any]]](), threading.Semaphore(len(futures))

    def count(_: Any = None) -> None:
        if not waiting.acquire(blocking=False):
            collected.set_result(list(futures))

    for future in futures:
        future.add_done_callback(count)
    count()  # Of these calls, the last finds the semaphore spent.
    return collected


def wait_all(futures: list[Future[Any]]) -> list[Any]:
    return [future.wait() for future in collect_all(futures).wait()]
