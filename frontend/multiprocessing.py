"""Python's own `multiprocessing`. Tensors cross between processes by value."""

import multiprocessing
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name in ("spawn", "start_processes"):
        raise NotImplementedError(f"braze does not provide multiprocessing.{name}")
    return getattr(multiprocessing, name)
