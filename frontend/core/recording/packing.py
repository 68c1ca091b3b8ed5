"""Saved tensors that a hook has taken off the tape, to hand back when the gradient needs them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from braze.core.tensor.modes import modes, no_grad
from braze.core.tensor.tensors import Tensor, alias


class Hooks(NamedTuple):
    pack: Callable[[Tensor, str], Any]  # Also told the name of the call that saves the tensor.
    unpack: Callable[[Any], Any]


class Enough(BaseException):
    """Raised by a hook that has all the tensors it wants, to end a function's second run."""


@contextlib.contextmanager
def using(hooks: Hooks | None) -> Iterator[None]:
    outer, modes.saved_hooks = modes.saved_hooks, hooks
    try:
        yield
    finally:
        modes.saved_hooks = outer


def uninterrupted(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that is one operation in PyTorch, so that `Enough` cannot cut it short."""
    if (hooks := modes.saved_hooks) is None:
        return function(*arguments)
    stopped = False

    def pack(tensor: Tensor, name: str) -> Any:
        nonlocal stopped
        try:
            return hooks.pack(tensor, name)
        except Enough:
            stopped = True

    with using(Hooks(pack, hooks.unpack)):
        result = function(*arguments)
    if stopped:
        raise Enough
    return result


class Packed:
    """Stands in for an entry's list of saved tensors."""

    def __init__(self, tensors: Sequence[Tensor | None], name: str) -> None:
        self.name, (pack, self.hook) = name, modes.saved_hooks
        with no_grad():
            self.items = [
                None if tensor is None else (pack(tensor, name), tensor._layout.type, tensor._edge)
                for tensor in tensors
            ]

    def unpack(self) -> list[Any]:
        return [item and self._unpacked(*item) for item in self.items]

    def _unpacked(self, packed: Any, wanted: Any, edge: Any) -> Tensor:
        tensor = self.hook(packed)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"the unpack hook must return a tensor, not {type(tensor).__name__}")
        if tensor.shape != wanted.shape:
            raise RuntimeError(
                f"{self.name} saved a tensor of shape {list(wanted.shape)}, "
                f"but the unpack hook returned one of shape {list(tensor.shape)}"
            )
        result: Tensor = alias(alias(tensor).to(wanted.device, wanted.dtype))
        result._edge = edge
        return result
