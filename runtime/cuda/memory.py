"""A GPU's memory, and copies. All work is on one stream, so a freed block can be reused at once."""

from __future__ import annotations

import gc

import numpy as np
from numpy.typing import NDArray

from braze.runtime.cuda.driver import Gpu
from braze.runtime.cuda.pool import Pool
from braze.runtime.cuda.uploads import Uploads
from braze.runtime.memory import OutOfMemoryError, allocating

# Past this multiple of what tensors have needed, and this much more, unused segments go before another comes.
MOST_GROWTH, SPARE_BYTES = 1.5, 64 << 20


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.2f} MiB"


class DeviceMemory(Pool):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__(self._segment)
        self.gpu, self.uploads = gpu, Uploads(gpu)
        self.write = self.uploads.staged
        gpu.reclaimers.append(self._reclaim)

    def _segment(self, size: int) -> int:
        if self.reserved + size > MOST_GROWTH * max(self.peak_allocated, self.allocated + size) + SPARE_BYTES:
            self.empty()
        try:
            return int(self.gpu.call("cuMemAlloc", size))
        except OutOfMemoryError:
            available, total = self.gpu.call("cuMemGetInfo")
            raise OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {_mebibytes(size)}. GPU {self.gpu.index} has "
                f"{_mebibytes(total)} in all, of which {_mebibytes(available)} is free; "
                f"braze's tensors hold {_mebibytes(self.allocated)}."
            ) from None

    def _reclaim(self) -> None:
        gc.collect()
        self.empty()

    def empty(self) -> None:
        """Return every unused segment to the driver."""
        self.uploads.empty()
        # Taken before the wait: a block that is freed during it may still be in use afterwards.
        if unused := self.surrender():
            self.gpu.synchronize()
        for address in unused:
            self.gpu.call("cuMemFree", address)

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
