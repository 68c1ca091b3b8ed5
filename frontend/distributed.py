"""Process groups. braze runs in one process, and says so to programs that ask."""

from typing import Any

from braze.runner import Missing


def is_available() -> bool:
    return False


is_initialized = is_nccl_available = is_gloo_available = is_torchelastic_launched = is_available


def __getattr__(name: str) -> Any:
    return getattr(Missing(__name__), name)
