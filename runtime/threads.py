"""How many threads CPU kernels use."""

from __future__ import annotations

import operator
import os

from braze.runtime import realize

MOST_THREADS = 256


def _available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# OMP_NUM_THREADS is how launchers and users already limit PyTorch.
_count = min(max(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or _available()), 1), MOST_THREADS)


def get_num_threads() -> int:
    return _count


def set_num_threads(count: int) -> None:
    global _count
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise RuntimeError(f"set_num_threads expects a number from 1 to {MOST_THREADS}, not {count}")
    with realize.lock:
        if count != _count:
            _count = count
            realize.forget_plans()
