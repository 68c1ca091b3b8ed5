"""A GPU's pooled memory, and copies. All work is on one stream, so a freed block can be reused at once."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from braze.runtime.cuda.driver import Gpu
from braze.runtime.memory import Buffer, OutOfMemoryError, PooledBuffer, allocating, rounded_capacity

SMALLEST_BLOCK = 512


def _draining(addresses: list[int]) -> Iterator[int]:
    """Pop until none is left. Testing first would race with other threads."""
    with contextlib.suppress(IndexError):
        while True:
            yield addresses.pop()


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.2f} MiB"


class DeviceMemory:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.free: dict[int, list[int]] = {}
        self.allocated = self.reserved = self.peak_allocated = self.peak_reserved = 0
        gpu.reclaim = self._reclaim

    def allocate(self, size: int) -> Buffer:
        capacity = rounded_capacity(max(size, SMALLEST_BLOCK))
        try:
            address = self.free[capacity].pop()
        except LookupError:
            address = 0
        address = address or self._fresh(capacity)
        self.allocated += capacity
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        buffer = PooledBuffer()
        buffer.address, buffer.block, buffer.home, buffer.facts = address, (address, capacity), self, None
        return buffer

    def give_back(self, block: tuple[int, int]) -> None:
        address, capacity = block
        self.allocated -= capacity
        self.free.setdefault(capacity, []).append(address)

    def _fresh(self, capacity: int) -> int:
        try:
            address = self.gpu.call("cuMemAlloc", capacity)
        except OutOfMemoryError:
            available, total = self.gpu.call("cuMemGetInfo")
            raise OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {_mebibytes(capacity)}. GPU {self.gpu.index} has "
                f"{_mebibytes(total)} in all, of which {_mebibytes(available)} is free; "
                f"braze's tensors hold {_mebibytes(self.allocated)}."
            ) from None
        self.reserved += capacity
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return int(address)

    def _reclaim(self) -> None:
        gc.collect()
        self.empty()

    def empty(self) -> None:
        """Return every free block to the driver."""
        # Taken before the wait: a block that is freed during it may still be in use afterwards.
        blocks = [(address, size) for size, free in list(self.free.items()) for address in _draining(free)]
        self.gpu.synchronize()
        for address, capacity in blocks:
            self.gpu.call("cuMemFree", address)
            self.reserved -= capacity

    def write(self, address: int, content: NDArray[np.uint8]) -> None:
        if content.size:
            self.gpu.call("cuMemcpyHtoDAsync", address, content.ctypes.data, content.size, self.gpu.stream)
            # The array may change or die next, and the driver reads pinned memory only when the copy runs.
            self.gpu.synchronize()

    @allocating
    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        content = np.empty(size, np.uint8)
        if size:
            self.gpu.call("cuMemcpyDtoHAsync", content.ctypes.data, address, size, self.gpu.stream)
            self.gpu.synchronize()
        return content

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self.gpu.call("cuMemcpyDtoDAsync", target, source, size, self.gpu.stream)
