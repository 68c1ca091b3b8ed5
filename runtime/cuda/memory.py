"""A GPU's pooled memory, and copies. All work is on one stream, so a freed block can be reused at once."""

from __future__ import annotations

import gc

import numpy as np
from numpy.typing import NDArray

from braze.runtime.cuda.driver import Gpu
from braze.runtime.memory import Buffer, OutOfMemoryError, PooledBuffer, rounded_capacity

SMALLEST_BLOCK = 512


class DeviceMemory:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.free: dict[int, list[int]] = {}
        self.allocated = self.reserved = self.peak_allocated = self.peak_reserved = 0

    def allocate(self, size: int) -> Buffer:
        capacity = rounded_capacity(max(size, SMALLEST_BLOCK))
        free = self.free.get(capacity)
        address = free.pop() if free else self._fresh(capacity)
        self.allocated += capacity
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        buffer = PooledBuffer()
        buffer.address, buffer.block, buffer.home, buffer.extremes = address, (address, capacity), self, None
        return buffer

    def give_back(self, block: tuple[int, int]) -> None:
        address, capacity = block
        self.allocated -= capacity
        self.free.setdefault(capacity, []).append(address)

    def _fresh(self, capacity: int) -> int:
        try:
            address = self.gpu.call("cuMemAlloc", capacity)
        except OutOfMemoryError:
            gc.collect()
            self.empty()
            try:
                address = self.gpu.call("cuMemAlloc", capacity)
            except OutOfMemoryError:
                available, total = self.gpu.call("cuMemGetInfo")
                raise OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {capacity / 2**20:.2f} MiB. "
                    f"GPU {self.gpu.index} has "
                    f"{total / 2**20:.2f} MiB in all, of which {available / 2**20:.2f} MiB is free; "
                    f"braze's tensors hold {self.allocated / 2**20:.2f} MiB."
                ) from None
        self.reserved += capacity
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return int(address)

    def empty(self) -> None:
        """Return every free block to the driver."""
        self.gpu.synchronize()
        for capacity, addresses in list(self.free.items()):
            while addresses:
                self.gpu.call("cuMemFree", addresses.pop())
                self.reserved -= capacity

    def write(self, address: int, content: NDArray[np.uint8]) -> None:
        # From pageable memory the call returns once the source is staged, so the array may then die.
        if content.size:
            self.gpu.call("cuMemcpyHtoDAsync", address, content.ctypes.data, content.size, self.gpu.stream)

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        content = np.empty(size, np.uint8)
        if size:
            self.gpu.call("cuMemcpyDtoHAsync", content.ctypes.data, address, size, self.gpu.stream)
            self.gpu.synchronize()
        return content

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self.gpu.call("cuMemcpyDtoDAsync", target, source, size, self.gpu.stream)
