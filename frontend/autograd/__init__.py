"""Gradients. The core loads parts of this package first, so `braze/__init__.py` adds the public names."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from braze.autograd.public import *


def __getattr__(name: str) -> Any:
    if name != "profiler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
