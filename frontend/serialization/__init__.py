"""Checkpoints in PyTorch's two formats. Each holds a pickle, and the raw bytes of each storage."""

from braze.serialization.options import get_crc32_options, set_crc32_options
from braze.serialization.reading import _get_layout as _get_layout
from braze.serialization.reading import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    load,
    safe_globals,
)
from braze.serialization.writing import save

__all__ = [
    "add_safe_globals", "clear_safe_globals", "get_crc32_options", "get_safe_globals", "load", "safe_globals",
    "save", "set_crc32_options",
]  # fmt: skip
