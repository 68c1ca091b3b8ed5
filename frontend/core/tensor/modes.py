"""Per-thread switches that change how calls are recorded."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, Self

from braze.ir import dtypes


class _Modes(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.inference = False
        self.levels: tuple[Any, ...] = ()  # The running transforms, from the earliest.
        self.saved_hooks: Any = None
        self.saved_hooks_refusal: str | None = None
        # The dtype that each device type's products run in while autocast is on.
        self.autocast: dict[str, dtypes.dtype] = {}


modes = _Modes()


def is_grad_enabled() -> bool:
    """Say whether this thread's calls go on the tape."""
    return modes.grad_enabled


def is_inference_mode_enabled() -> bool:
    """Say whether this thread is within `inference_mode`."""
    return modes.inference


class _GradMode:
    """A context manager and decorator that sets grad mode."""

    enabled = False
    saved: list[Any]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        self = object.__new__(cls)
        self.saved = []
        if arguments and callable(arguments[0]):
            return self(arguments[0])  # type: ignore[return-value]  # Used as a bare decorator.
        return self

    def __enter__(self) -> None:
        self.saved.append(modes.grad_enabled)
        modes.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        modes.grad_enabled = self.saved.pop()

    def _fresh(self) -> _GradMode:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, saved=[])
        return twin

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            with self._fresh():
                return function(*arguments, **options)

        def generate(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
            # The mode holds inside the generator, but not in its caller between items.
            generator = function(*arguments, **options)
            resume, given = generator.send, None
            while True:
                try:
                    with self._fresh():
                        item = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as error:
                    resume, given = generator.throw, error

        return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


class no_grad(_GradMode):
    """Record no history."""


class enable_grad(_GradMode):
    enabled = True


class set_grad_enabled(_GradMode):
    """Set grad mode at once; as a context manager, restore it on exit."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: mode must be bool, not {type(mode).__name__}")
        self.enabled, self.before = mode, modes.grad_enabled
        modes.grad_enabled = mode

    def __enter__(self) -> None:
        self.saved.append(self.__dict__.pop("before", modes.grad_enabled))
        modes.grad_enabled = self.enabled

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        modes.grad_enabled = self.__dict__.pop("before", modes.grad_enabled)
        return super().__call__(function)


class inference_mode(_GradMode):
    """`no_grad` by another name: braze puts no further limits on the tensors made inside."""

    def __init__(self, mode: bool = True) -> None:
        self.enabled = not mode

    def __enter__(self) -> None:
        self.saved.append((modes.grad_enabled, modes.inference))
        modes.grad_enabled, modes.inference = self.enabled, not self.enabled

    def __exit__(self, *exception: object) -> None:
        modes.grad_enabled, modes.inference = self.saved.pop()
