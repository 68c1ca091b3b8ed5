"""Device names."""

from __future__ import annotations

import re
import threading
from typing import Any

from braze.core.tensor.pickled_names import shared_with_torch

KNOWN_TYPES = ("cpu", "cuda", "mps", "xpu", "meta", "xla", "hip", "mtia", "hpu")


class _Current(threading.local):
    cuda_index = 0
    # Where factories put their results inside `with device(...)`, innermost last.
    entered: tuple[str, ...] = ()


current = _Current()


@shared_with_torch
class device:
    __module__ = "braze"

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        self.type: str
        self.index: int | None
        if isinstance(type, device):
            self.type, self.index = type.type, type.index
            return
        if not isinstance(type, (str, int)):
            raise TypeError(f"device: expected a string, an index or a device, not {type.__class__.__name__}")
        match = re.fullmatch(r"([a-z]+)(?::(\d+))?", f"cuda:{type}" if isinstance(type, int) else type)
        if match is None or match[1] not in KNOWN_TYPES or (index is not None and (match[2] or index < 0)):
            raise RuntimeError(f"invalid device {type!r}: expected 'cpu', 'cuda' or 'cuda:INDEX'")
        self.type, self.index = match[1], int(match[2]) if match[2] else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + ("" if self.index is None else f", index={self.index}") + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type,) if self.index is None else (self.type, self.index)

    def __enter__(self) -> device:
        current.entered += (device_name(self),)
        return self

    def __exit__(self, *exception: object) -> None:
        current.entered = current.entered[:-1]


DeviceLike = str | int | device | None


def device_name(given: DeviceLike, default: str = "cpu") -> str:
    """Return the runtime's name for a device, "cpu", "meta" or "cuda:N", checking that it can be used."""
    if given is None:
        return default
    parsed = device(given)
    if parsed.type in ("cpu", "meta"):
        return parsed.type
    if parsed.type != "cuda":
        raise NotImplementedError(f"braze runs on 'cpu' and 'cuda', not on {parsed.type!r}")
    from braze.runtime.executors import executor_for

    name = f"cuda:{current.cuda_index if parsed.index is None else parsed.index}"
    executor_for(name)
    return name
