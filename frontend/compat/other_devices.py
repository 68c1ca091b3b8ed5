"""`cpu`, `mps` and `xpu`, which scripts ask before they choose a device."""

from __future__ import annotations

from typing import Any

from braze import amp
from braze.compat.spellings import add_module
from braze.runtime import realize


def _nothing(*arguments: Any) -> None:
    """There is no cache to empty or stream to seed."""


def synchronize(device: Any = None) -> None:
    """Finish this thread's pending work. There is one CPU device, whichever `device` names."""
    realize.settle()


class GradScaler(amp.GradScaler):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("cpu", *arguments, **options)


cpu = add_module(
    "braze.cpu", is_available=lambda: True, device_count=lambda: 1, synchronize=synchronize, __path__=[]
)
add_module(
    "braze.cpu.amp",
    autocast=lambda enabled=True, dtype=None, cache_enabled=True: amp.autocast("cpu", dtype, enabled),
    GradScaler=GradScaler,
)
mps, xpu = (
    add_module(
        f"braze.{name}",
        is_available=lambda: False,
        device_count=lambda: 0,
        **dict.fromkeys(("empty_cache", "manual_seed", "manual_seed_all"), _nothing),
    )
    for name in ("mps", "xpu")
)
