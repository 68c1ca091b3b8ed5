"""Control how the tape keeps the tensors that gradients read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from braze.core.recording.packing import Hooks
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor


class saved_tensors_hooks:
    """Keep `pack_hook(tensor)` for each tensor saved in the block, and read it through `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Hooks | None] = []

    def __enter__(self) -> None:
        if modes.saved_hooks_refusal is not None:
            raise RuntimeError(modes.saved_hooks_refusal)
        self._outer.append(modes.saved_hooks)
        modes.saved_hooks = Hooks(lambda tensor, _: self.pack_hook(tensor), self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        modes.saved_hooks = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Keep the tensors saved in the block in host memory until the backward pass."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> Tensor:
            if tensor.device.type == "cpu":
                return tensor
            # A pending copy would keep the original alive.
            copy: Tensor = tensor.cpu().realize()
            return copy.pin_memory() if pin_memory and tensor.device.type == device_type else copy

        super().__init__(pack, lambda tensor: tensor)  # Unpacking moves a tensor back to its device.


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Raise this message if hooks for saved tensors are in use, or are set in the block."""
    if modes.saved_hooks is not None:
        raise RuntimeError(error_message)
    outer, modes.saved_hooks_refusal = modes.saved_hooks_refusal, error_message
    try:
        yield
    finally:
        modes.saved_hooks_refusal = outer


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see."""
    for written in [tensor] if isinstance(tensor, Tensor) else tensor:
        written._counter.version += 1
