"""Checkpoints in PyTorch's zip format: a pickle, beside one file of raw bytes for each storage."""

from braze.serialization.reading import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    load,
    safe_globals,
)
from braze.serialization.writing import save

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]
