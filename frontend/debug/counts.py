"""Figures about the process and its processor."""

from __future__ import annotations

import dataclasses

from braze.runtime import settings


def counters() -> settings.Counters:
    """Return a snapshot of `plans_built`, `kernels_compiled`, `kernels_launched` and `host_calls`."""
    return dataclasses.replace(settings.counters)


def peak_flops() -> float:
    """Measure the processor's float32 operations per second, on all of braze's threads."""
    from braze.runtime.cpu import pool

    return pool.peak_flops()
