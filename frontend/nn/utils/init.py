"""Build a module without drawing its initial values."""

from __future__ import annotations

from typing import Any


def skip_init(module_cls: Any, *args: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    """Build a module without filling its parameters."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
