"""How many threads CPU kernels use."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Sequence

from braze.runtime import cores, realize

MOST_THREADS = 256


def default_count(own: cores.Allowance, everyone: Sequence[cores.Allowance] = ()) -> int:
    """One thread a physical core: a second would only compete for the same vector units."""
    return min(own.share(everyone), MOST_THREADS)


def _requested() -> int:
    """OMP_NUM_THREADS is how launchers and users already limit PyTorch. OpenMP ignores a bad value too."""
    text = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if text.isdecimal() and int(text):
        return int(text)
    if text:
        warnings.warn(f"OMP_NUM_THREADS is {text!r}, not a positive number; using every core", stacklevel=1)
    return default_count(cores.allowance())


_count = min(_requested(), MOST_THREADS)


def get_num_threads() -> int:
    """Return how many threads CPU kernels use."""
    return _count


def set_num_threads(count: int) -> None:
    """Set how many threads CPU kernels use."""
    global _count
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise RuntimeError(f"set_num_threads expects a number from 1 to {MOST_THREADS}, not {count}")
    with realize.lock:
        if count != _count:
            _count = operator.index(count)
            realize.forget_plans()
