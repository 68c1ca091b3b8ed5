"""`cpu`, `mps` and `xpu`, which scripts ask before they choose a device. The catalogue lists their names."""

from __future__ import annotations

import importlib
from typing import Any

from braze import amp
from braze.runtime import realize


def synchronize(device: Any = None) -> None:
    """Finish this thread's pending work. There is one CPU device, whichever `device` names."""
    realize.settle()


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("cpu", *arguments, **options)


cpu, mps, xpu = (importlib.import_module(f"braze.{name}") for name in ("cpu", "mps", "xpu"))
_nothing = mps.empty_cache  # As braze 0.1 pickled it.
