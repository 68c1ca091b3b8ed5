"""Statistics of a GPU's memory pool. A pending tensor holds no memory until it is computed."""

from __future__ import annotations

from braze.core.tensor.devices import DeviceLike
from braze.cuda.selection import executor_of
from braze.runtime.cuda.executor import opened

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
]


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """Return the pool's totals, or nothing if no GPU has been used."""
    if not opened:
        return {}
    memory = executor_of(device).memory
    return {
        "allocated_bytes.all.current": memory.allocated,
        "allocated_bytes.all.peak": memory.peak_allocated,
        "reserved_bytes.all.current": memory.reserved,
        "reserved_bytes.all.peak": memory.peak_reserved,
    }


def memory_allocated(device: DeviceLike = None) -> int:
    """Return the bytes that tensors hold."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: DeviceLike = None) -> int:
    """Return the most bytes that tensors have held at once."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: DeviceLike = None) -> int:
    """Return the bytes that the pool holds, free or not."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: DeviceLike = None) -> int:
    """Return the most bytes that the pool has held at once."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Start the peaks again from the present figures."""
    memory = executor_of(device).memory
    memory.peak_allocated, memory.peak_reserved = memory.allocated, memory.reserved


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Return the free and the total bytes, as the driver sees them."""
    available, total = executor_of(device).gpu.call("cuMemGetInfo")
    return available, total


def empty_cache() -> None:
    """Give the free blocks of the pool back to the driver."""
    for executor in list(opened.values()):
        executor.memory.empty()
