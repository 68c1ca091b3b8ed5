"""The accelerator, whatever its kind. For braze that is a CUDA device."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.devices import current
from braze.core.tensor.devices import device as Device


def is_available() -> bool:
    """Say whether there is an accelerator that braze can use."""
    return bool(braze.cuda.is_available())


def device_count() -> int:
    """Count the accelerators."""
    return int(braze.cuda.device_count())


def current_accelerator(check_available: bool = False) -> Device | None:
    """Return the accelerator's kind of device, or None."""
    return Device("cuda") if is_available() else None


def current_device_index() -> int:
    """Return the index of this thread's accelerator."""
    return current.cuda_index


def set_device_index(device: Any) -> None:
    """Choose this thread's accelerator."""
    braze.cuda.set_device(device)


def device_index(device: int | None) -> Any:
    """Choose an accelerator within a block."""
    return braze.cuda.device(device)


def __getattr__(name: str) -> Any:
    if name != "synchronize" and name != "empty_cache" and "memory" not in name:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(braze.cuda, name)
