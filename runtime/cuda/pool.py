"""Blocks cut from large segments. A freed block joins its free neighbours, so changing sizes waste little."""

from __future__ import annotations

import bisect
import threading
from collections import deque
from collections.abc import Callable

from braze.runtime.memory import Buffer, OutOfMemoryError, PooledBuffer, rounded_capacity

SMALLEST_BLOCK = 512
# Small blocks have segments of their own, or one that lived long would pin a large segment.
SMALL_BLOCK, SEGMENT = 1 << 20, 2 << 20


class Gaps:
    """Free ranges. One never reaches across the start of a segment."""

    def __init__(self) -> None:
        self.segments: dict[int, int] = {}
        self.sizes: dict[int, int] = {}  # By start.
        self.starts: dict[int, int] = {}  # By end.
        self.by_size: list[tuple[int, int]] = []

    def add(self, start: int, size: int) -> None:
        if start + size in self.sizes and start + size not in self.segments:
            size += self.remove(start + size)
        if start in self.starts and start not in self.segments:
            start = self.starts[start]
            size += self.remove(start)
        self.sizes[start], self.starts[start + size] = size, start
        bisect.insort(self.by_size, (size, start))

    def remove(self, start: int) -> int:
        size = self.sizes[start]
        # In this order, Ctrl-C between two steps can lose a gap but not hand one out twice.
        position = bisect.bisect_left(self.by_size, (size, start))
        if self.by_size[position : position + 1] == [(size, start)]:
            del self.by_size[position]
        self.starts.pop(start + size, None)
        del self.sizes[start]
        return size

    def take(self, size: int) -> int | None:
        """Cut a block from the smallest gap that holds it."""
        position = bisect.bisect_left(self.by_size, (size, 0))
        if position == len(self.by_size):
            return None
        room, start = self.by_size[position]
        self.remove(start)
        if room > size:
            self.add(start + size, room - size)
        return start


class Pool:
    """`obtain` gives the address of a new segment of some size."""

    def __init__(self, obtain: Callable[[int], int]) -> None:
        self.obtain = obtain
        self.small, self.large = Gaps(), Gaps()
        self.reserved = self.peak_allocated = self.peak_reserved = self._allocated = 0
        # A finalizer may run at any point, so it only notes its block.
        self._returned: deque[tuple[int, int]] = deque()
        self.give_back = self._returned.append
        self._lock, self._editing = threading.RLock(), False

    @property
    def allocated(self) -> int:
        self._take(0)
        return self._allocated

    def _gaps(self, size: int) -> Gaps:
        return self.small if size <= SMALL_BLOCK else self.large

    def _take(self, size: int) -> int | None:
        with self._lock:
            if self._editing:  # A signal handler has come in between.
                return None
            try:
                self._editing = True
                while self._returned:
                    start, freed = self._returned.popleft()
                    self._allocated -= freed
                    self._gaps(freed).add(start, freed)
                return self._gaps(size).take(size) if size else None
            finally:
                self._editing = False

    def allocate(self, size: int) -> Buffer:
        size = max(-(-size // SMALLEST_BLOCK), 1) * SMALLEST_BLOCK
        address = self._take(size)
        if address is None:
            try:
                address = self._grow(size)
            except OutOfMemoryError:
                # Trying has freed what could be, which may have left a gap.
                if (address := self._take(size)) is None:
                    raise
        with self._lock:
            self._allocated += size
            self.peak_allocated = max(self.peak_allocated, self._allocated)
        buffer = PooledBuffer()
        buffer.address, buffer.block, buffer.home, buffer.facts = address, (address, size), self, None
        return buffer

    def _grow(self, size: int) -> int:
        room, gaps = -(-rounded_capacity(size) // SEGMENT) * SEGMENT, self._gaps(size)
        start = self.obtain(room)
        with self._lock:
            gaps.segments[start] = room
            self.reserved += room
            self.peak_reserved = max(self.peak_reserved, self.reserved)
            if room > size and not self._editing:
                gaps.add(start + size, room - size)
        return start

    def holds(self, address: int) -> bool:
        segments = [*self.small.segments.items(), *self.large.segments.items()]
        return any(start <= address < start + size for start, size in segments)

    def surrender(self) -> list[int]:
        """Forget the segments that are wholly free, and return their addresses."""
        with self._lock:
            self._take(0)
            unused = []
            for gaps in () if self._editing else (self.small, self.large):
                for start, size in list(gaps.segments.items()):
                    if gaps.sizes.get(start) == size:
                        self.reserved -= gaps.remove(start)
                        del gaps.segments[start]
                        unused.append(start)
            return unused
