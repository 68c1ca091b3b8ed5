"""PyTorch's choice of attention kernel. Every choice means the same, and braze compiles its own."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from typing import Any

from braze.compat.spellings import extend


class SDPBackend(enum.Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextlib.contextmanager
def sdpa_kernel(backends: Any, set_priority: bool = False) -> Iterator[None]:
    yield


extend(__name__)
