"""Collectives on GPU memory, through NCCL where it is installed.

They run on a stream of their own, beside the kernels of the backward pass. The progress thread starts each
one when the kernels that wrote its input have finished. NCCL may deadlock unless every rank launches in one
order across all its groups, so they start in the order of the program's calls.
"""

from __future__ import annotations

import ctypes
import functools
import socket
from collections import deque
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any

from braze.runtime.collectives.progress import DistError, Operation, Steps
from braze.runtime.cuda.driver import DISABLE_TIMING, Gpu

if TYPE_CHECKING:
    from braze.runtime.collectives.channel import Channel
    from braze.runtime.collectives.transport import Region

# The values of nccl.h's enumerations, and of the driver's flags.
TYPES = {"int8": 0, "uint8": 1, "int32": 2, "int64": 4, "float32": 7, "float64": 8}
REDUCTIONS = {"sum": 0, "product": 1, "max": 2, "min": 3}
STREAM_NON_BLOCKING = 1
FUNCTIONS = {
    "all_reduce": "ncclAllReduce",
    "reduce_scatter": "ncclReduceScatter",
    "broadcast": "ncclBroadcast",
    "all_gather": "ncclAllGather",
}


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


@functools.cache
def _library() -> Any:
    from cuda import pathfinder

    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nccl").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        return None
    library.ncclGetErrorString.restype = ctypes.c_char_p
    return library


def _check(name: str, result: int) -> None:
    if result:
        raise DistError(f"{name} failed: {_library().ncclGetErrorString(result).decode()}")


def _call(name: str, *arguments: Any) -> None:
    _check(name, getattr(_library(), name)(*arguments))


class _Turn:
    """A collective's place in the order of launches."""

    launched = False
    operation: Operation | None = None

    def has_come(self) -> bool:
        while _turns and (_turns[0].launched or (_turns[0].operation and _turns[0].operation.done)):
            _turns.popleft()
        return not _turns or _turns[0] is self


_turns: deque[_Turn] = deque()


class Communicator:
    def __init__(self, gpu: Gpu, channel: Channel, identity: bytes) -> None:
        self.gpu, self.handle = gpu, c_void_p()
        self.stream = gpu.call("cuStreamCreate", STREAM_NON_BLOCKING)
        unique = UniqueId.from_buffer_copy(identity)
        with gpu:
            _call("ncclCommInitRank", ctypes.byref(self.handle), channel.size, unique, channel.rank)

    def start(
        self,
        name: str,
        source: Region,
        target: Region,
        arguments: tuple[Any, ...],
        submit: Callable[[Steps], Operation],
    ) -> Operation:
        """Hand `submit` the steps of a collective whose source is written by the kernels launched so far."""
        # NCCL counts one rank's share. What is only moved goes as bytes.
        share = min(source.type.nbytes, target.type.nbytes)
        if name in ("broadcast", "all_gather"):
            options = (c_size_t(share), TYPES["uint8"], *arguments)
        else:
            dtype = source.type.dtype
            options = (c_size_t(share // dtype.itemsize), TYPES[dtype.name], REDUCTIONS[arguments[0]])
        written, turn = self._marker(self.gpu.stream), _Turn()

        def run() -> Steps:
            yield written
            yield turn.has_come
            addresses = c_void_p(source.buffer.address), c_void_p(target.buffer.address)
            with self.gpu:
                _call(FUNCTIONS[name], *addresses, *options, self.handle, c_void_p(int(self.stream)))
            turn.launched = True
            yield self._marker(self.stream)

        _turns.append(turn)
        try:
            turn.operation = submit(run())
        except BaseException:
            turn.launched = True  # One that never began must not hold up the rest.
            raise
        return turn.operation

    def _marker(self, stream: Any) -> Callable[[], bool]:
        """Return a test of whether the work now on `stream` has finished."""
        event = self.gpu.call("cuEventCreate", DISABLE_TIMING)
        self.gpu.call("cuEventRecord", event, stream)

        def reached() -> bool:
            _call("ncclCommGetAsyncError", self.handle, ctypes.byref(result := c_int()))
            _check("NCCL", result.value)
            return self.gpu.has_reached(event)

        self.gpu.when_dead(reached, "cuEventDestroy", event)
        return reached


_communicators: dict[Channel, Communicator | None] = {}


def _connect(channel: Channel, gpu: Gpu) -> Communicator | None:
    """Agree with the other ranks on whether to use NCCL: all need it, and each needs a GPU of its own."""
    installed, unique = _library() is not None, UniqueId()
    if installed and channel.rank == 0:
        _call("ncclGetUniqueId", ctypes.byref(unique))
    place = socket.gethostname(), gpu.call("cuDeviceGetPCIBusId", 32, gpu.handle).partition(b"\0")[0]
    offers = channel.exchange("a first collective on a GPU", "", (installed, place, bytes(unique)))
    usable = all(offer[0] for offer in offers) and len({offer[1] for offer in offers}) == channel.size
    return Communicator(gpu, channel, offers[0][2]) if usable else None


def communicator_for(
    channel: Channel, gpu: Gpu, name: str, region: Region, arguments: tuple[Any, ...]
) -> Communicator | None:
    """Return what should carry an operation, or None if it must pass through the host."""
    if name not in FUNCTIONS or not region.type.nbytes:
        return None
    if "reduce" in name and not (region.type.dtype.name in TYPES and arguments[0] in REDUCTIONS):
        return None
    if channel not in _communicators:
        _communicators[channel] = _connect(channel, gpu)
    communicator = _communicators[channel]
    if communicator is not None and communicator.gpu is not gpu:
        raise DistError(
            f"{name}: the tensor is on cuda:{gpu.index}, but this rank's earlier collectives in the group "
            f"were on cuda:{communicator.gpu.index}; use one GPU for each rank"
        )
    return communicator
