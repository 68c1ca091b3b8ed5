"""Copies to a GPU from pinned memory, which the driver makes without the host."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.runtime.cuda.driver import DISABLE_TIMING, Gpu
from braze.runtime.cuda.pool import Pool

# A large array goes in pieces, so that staging one overlaps the transfer of the last.
PIECE_BYTES, MOST_STAGED_BYTES = 8 << 20, 128 << 20
MOST_TRANSFERS = 1024


class Uploads:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.pinned = gpu, Pool(gpu.pinned_memory)
        # Each transfer's event, the bytes that were staged for it, and what keeps its source valid.
        self.under_way: deque[tuple[Any, int, object]] = deque()
        self.staged_bytes = 0
        self.spare_events: list[Any] = []
        self.lock = threading.RLock()

    def staged(self, target: int, content: NDArray[np.uint8]) -> None:
        """Copy an array, which may change or die as soon as this returns."""
        for start in range(0, content.size, PIECE_BYTES):
            size = min(PIECE_BYTES, content.size - start)
            self._retire()
            block = self.pinned.allocate(size)
            ctypes.memmove(block.address, content.ctypes.data + start, size)
            self._start(target + start, block.address, size, block, size)

    def direct(self, target: int, source: int, size: int, owner: object) -> None:
        """Copy from pinned memory, which `owner` keeps valid. It is read when the stream gets there."""
        self._retire()
        self._start(target, source, size, owner, 0)

    def empty(self) -> None:
        """Unpin the segments that no tensor or transfer is using."""
        self._retire()
        for address in self.pinned.surrender():
            self.gpu.call("cuMemFreeHost", address)

    def _start(self, target: int, source: int, size: int, owner: object, staged: int) -> None:
        gpu = self.gpu
        with self.lock, gpu:
            event = (
                self.spare_events.pop() if self.spare_events else gpu.call("cuEventCreate", DISABLE_TIMING)
            )
            gpu.call_within("cuMemcpyHtoDAsync", target, source, size, gpu.stream)
            gpu.call_within("cuEventRecord", event, gpu.stream)
            self.under_way.append((event, staged, owner))
            self.staged_bytes += staged

    def _retire(self) -> None:
        """Let go of the sources of finished transfers. Wait only if the host is very far ahead."""
        with self.lock:
            while self.under_way:
                event, staged, _ = self.under_way[0]
                if self.staged_bytes >= MOST_STAGED_BYTES or len(self.under_way) >= MOST_TRANSFERS:
                    self.gpu.call("cuEventSynchronize", event)
                elif not self.gpu.has_reached(event):
                    return
                self.under_way.popleft()
                self.staged_bytes -= staged
                self.spare_events.append(event)
