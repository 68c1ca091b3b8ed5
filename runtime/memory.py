"""Host buffers, from a caching allocator: a page fault on fresh memory can cost more than a kernel."""

from __future__ import annotations

import ctypes
import errno
import mmap
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from braze.runtime import settings

ALIGNMENT = 64
LARGE_BYTES = 1 << 16
CACHED_LARGE_BYTES = 1 << 30
CACHED_SMALL_BLOCKS, CACHED_SMALL_BYTES = 512, 1 << 20  # Of each size class, whichever is more.
# A smaller constant, such as a mask, may be worth making even if it can never be stored: kernels fuse it.
PROBED_BYTES = 1 << 38
HUGE_PAGE = 1 << 21
POISON = 0xFF  # NaN in every floating type.

Block = tuple[int, NDArray[np.uint8]]
Function = TypeVar("Function", bound=Callable[..., Any])


class OutOfMemoryError(RuntimeError):
    """A buffer could not be allocated."""


def allocating(function: Function) -> Function:
    """Mark a function in which other code allocates for a tensor, so that it fails as `allocate` does."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except MemoryError as error:
            raise exhausted(error) from None
        except OSError as error:
            # From a mapping, or a file system in memory.
            if error.errno not in (errno.ENOMEM, errno.ENOSPC):
                raise
            raise exhausted(error) from None

    return cast(Function, call)


def exhausted(error: Exception) -> OutOfMemoryError:
    SizeClass.empty_all()  # For the caller who tries again.
    return OutOfMemoryError("cannot allocate host memory" + (f": {error}" if str(error) else ""))


class Buffer:
    """Memory that holds one tensor's elements in row-major order."""

    __slots__ = ("address", "block", "facts", "home")
    address: int
    block: Any
    # What was derived from the contents, such as a packed weight; forgotten when they are overwritten.
    facts: dict[str, Any] | None
    home: Any

    def remember(self, name: str, fact: Any) -> Any:
        self.facts = (self.facts or {}) | {name: fact}
        return fact

    def array(
        self,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        offset: int = 0,
        strides: Sequence[int] | None = None,
    ) -> NDArray[Any]:
        """Return a view, with offset and strides in bytes. It does not keep the buffer from being reused."""
        return np.ndarray(shape, dtype, self.block[1], offset, strides)


class PooledBuffer(Buffer):
    __slots__ = ()

    def __del__(self) -> None:
        self.home.give_back(self.block)


class SmallBuffer(Buffer):
    """Python ignores a KeyboardInterrupt in a finalizer, so this one is a C callable, which sees none."""

    __slots__ = ("__del__",)
    __del__: Any


class SizeClass:
    """The free blocks of one size."""

    cached_bytes = 0  # Of large blocks, over all classes.

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        most = max(CACHED_SMALL_BLOCKS, CACHED_SMALL_BYTES // max(capacity, 1))
        self.free: deque[Any] = deque(maxlen=None if capacity >= LARGE_BYTES else most)

    def take(self) -> Buffer:
        try:
            block = self.free.pop()
            SizeClass.cached_bytes -= self.capacity
        except IndexError:
            block = _fresh_block(self.capacity)
        buffer = PooledBuffer()
        buffer.address, buffer.block, buffer.home, buffer.facts = block[0], block, self, None
        return buffer

    def give_back(self, block: Block) -> None:
        if self.capacity <= CACHED_LARGE_BYTES:
            if type(self).cached_bytes + self.capacity > CACHED_LARGE_BYTES:
                self.empty_all()
            type(self).cached_bytes += self.capacity
            self.free.append(block)

    classes: dict[int, SizeClass] = {}

    @classmethod
    def empty_all(cls) -> None:
        for size_class in list(cls.classes.values()):
            size_class.free.clear()
        cls.cached_bytes = 0


class SmallSize(SizeClass):
    """A free block lies ready with all that its buffer will hold, its finalizer included."""

    def take(self) -> Buffer:
        try:
            ready = self.free.pop()
        except IndexError:
            block = _fresh_block(self.capacity)
            ready = [block[0], block, None]
            ready.append(partial(self.free.append, ready))
        buffer = SmallBuffer()
        buffer.address, buffer.block, buffer.facts, buffer.__del__ = ready
        return buffer


class GuardedSize(SizeClass):
    """The checking mode's buffers: never reused, poisoned, and between pages that fault when touched."""

    def take(self) -> Buffer:
        size, page = self.capacity, mmap.PAGESIZE
        usable = -(-size // page) * page
        try:
            raw = np.frombuffer(mmap.mmap(-1, usable + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        except (OSError, OverflowError) as error:
            raise OutOfMemoryError(f"cannot allocate {size} bytes of host memory") from error
        raw[page : page + usable] = POISON
        address = raw.ctypes.data
        for guard in (address, address + page + usable):
            if ctypes.pythonapi.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0):
                raise OutOfMemoryError("cannot protect a guard page: the process has too many mappings")
        skip = page if settings.guarded_side == "start" else page + usable - size
        buffer = Buffer()
        buffer.address, buffer.facts = address + skip, None
        buffer.block = (address + skip, raw[skip : skip + size])
        return buffer


def rounded_capacity(size: int) -> int:
    """Round up by at most an eighth, so that sizes that creep still find a free block."""
    grain = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // grain), 1) * grain


_small_classes: dict[int, SizeClass] = {}  # By exact size.


def size_class(size: int) -> SizeClass:
    if settings.guarded_side:
        return GuardedSize(size)
    if (found := _small_classes.get(size)) is None:
        capacity = rounded_capacity(size)
        kind = SizeClass if capacity >= LARGE_BYTES else SmallSize
        found = SizeClass.classes.get(capacity) or SizeClass.classes.setdefault(capacity, kind(capacity))
        if kind is SmallSize:
            _small_classes[size] = found
    return found


def allocate(size: int) -> Buffer:
    return size_class(size).take()


def allocate_apart(size: int) -> Buffer:
    """Return a buffer that goes back to the system, not to the cache. Pages cost nothing until touched."""
    if settings.guarded_side:
        return allocate(size)
    buffer = Buffer()
    buffer.block, buffer.facts = _fresh_block(size), None
    buffer.address = buffer.block[0]
    return buffer


def require_room(size: int, name: str) -> None:
    """Refuse a tensor that the system would never grant. Asking for memory that stays untouched is cheap."""
    if size >= PROBED_BYTES:
        try:
            mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
        except (OSError, OverflowError):
            raise OutOfMemoryError(f"{name}: cannot allocate {size} bytes of host memory") from None


def _fresh_block(capacity: int) -> Block:
    # NumPy asks the system for huge pages from 4 MiB on; they only cover whole aligned ranges.
    alignment = HUGE_PAGE if capacity >= 2 * HUGE_PAGE else ALIGNMENT
    try:
        raw = np.empty(capacity + alignment, np.uint8)
    except (MemoryError, ValueError):
        SizeClass.empty_all()
        try:
            raw = np.empty(capacity + alignment, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"cannot allocate {capacity} bytes of host memory") from None
    address = address_of(raw)
    skip = -address % alignment
    return address + skip, raw[skip : skip + capacity]


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, several times as fast. The array must be contiguous, writable and not empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]


class ArrayOwner:
    """The base of arrays over memory that NumPy did not allocate; it keeps `owner` alive."""

    def __init__(self, address: int, size: int, owner: object, writable: bool = True) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not writable),
            "shape": (size,),
            "typestr": "|u1",
        }


def borrow(address: int, size: int, owner: object) -> Buffer:
    """Wrap memory that `owner` keeps valid."""
    buffer = Buffer()
    buffer.address, buffer.facts = address, None
    buffer.block = (address, np.asarray(ArrayOwner(address, size, owner)))
    return buffer


def second_handle(buffer: Buffer) -> Buffer:
    """Return a buffer over the same memory, which knows no facts about it."""
    handle = Buffer()
    handle.address, handle.block, handle.facts, handle.home = buffer.address, buffer.block, None, buffer
    return handle


def buffer_of(array: NDArray[Any], dtype: np.dtype[Any]) -> Buffer:
    """Copy an array into a new buffer."""
    buffer = allocate(array.size * dtype.itemsize)
    np.copyto(buffer.array(dtype, array.shape), array, casting="unsafe")
    return buffer
