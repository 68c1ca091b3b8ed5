"""The process-wide settings of `save` and `load`."""

from __future__ import annotations

import os
import warnings
from typing import Any

FORCE_SAFE, FORCE_UNSAFE = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"

_checksums = True


def set_crc32_options(compute_crc32: bool) -> None:
    """Choose whether `save` computes checksums. Without them it is faster, and damage goes unnoticed."""
    global _checksums
    _checksums = compute_crc32


def get_crc32_options() -> bool:
    return _checksums


def loads_weights_only(asked: bool | None, pickle_module: Any) -> bool:
    """Decide from `load`'s arguments and the environment whether a file is untrusted."""
    safe, unsafe = (
        os.environ.get(name, "").lower() in ("1", "y", "yes", "true") for name in (FORCE_SAFE, FORCE_UNSAFE)
    )
    if safe and unsafe:
        raise RuntimeError(f"load: {FORCE_SAFE} and {FORCE_UNSAFE} are both set; unset one")
    if unsafe and asked is None:
        warnings.warn(f"load: {FORCE_UNSAFE} is set, so this file may run any code", stacklevel=3)
        return False
    weights_only = safe or (pickle_module is None if asked is None else bool(asked))
    if weights_only and pickle_module is not None:
        raise RuntimeError("load: weights_only needs its own unpickler, so it cannot take a pickle_module")
    return weights_only
