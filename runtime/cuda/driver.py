"""The CUDA driver, with every result checked, and each GPU's context and stream."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from braze.runtime.lazy import this_thread
from braze.runtime.memory import OutOfMemoryError
from braze.runtime.triton_plans import require_extra

OLDEST_CAPABILITY = 80
NO_DRIVER = "no NVIDIA driver was found: install one from nvidia.com/drivers to use the GPU"

# The driver's flags for events, and for host memory that every GPU can reach.
BLOCKING_SYNC, DISABLE_TIMING = 1, 2
PORTABLE, DEVICE_MAPPED = 1, 2

_forked = False  # Since the driver started, which leaves it unusable.


class DriverError(RuntimeError):
    """A call of the CUDA driver failed. `code` names the result, such as "CUDA_ERROR_NOT_READY"."""

    @property
    def code(self) -> str:
        return str(self).rpartition(" ")[2]


class Unusable(RuntimeError):
    """There is a GPU, but it or its driver is too old."""


def _after_fork() -> None:
    global _forked
    _forked = True
    # A data loader's worker must not take up the GPU work that its parent had pending.
    this_thread.pending.log.clear()
    this_thread.pending.passed_over.clear()
    this_thread.pending.flights = None


def _checked(name: str, result: Any, *outputs: Any) -> Any:
    if not result:
        return outputs[0] if len(outputs) == 1 else outputs
    if result.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise OutOfMemoryError(f"CUDA out of memory in {name}")
    # Under a name, the error would be in a cycle with this frame, and keep its callers' buffers alive.
    raise DriverError(f"{name} failed with {result.name}")


@functools.cache
def bindings() -> Any:
    """Return the initialised driver, or raise an error that says what is missing."""
    require_extra("cuda.bindings", "triton")
    from cuda.bindings import driver

    try:
        (result,) = driver.cuInit(0)
    except RuntimeError as error:
        raise RuntimeError(NO_DRIVER) from error
    if result.name == "CUDA_ERROR_STUB_LIBRARY":
        raise RuntimeError(NO_DRIVER)
    if result.name == "CUDA_ERROR_NO_DEVICE":
        raise RuntimeError("the NVIDIA driver found no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    _checked("cuInit", result)
    os.register_at_fork(after_in_child=_after_fork)
    return driver


def call(name: str, *arguments: Any) -> Any:
    """Call the driver. Return its one output, or a tuple of several."""
    if _forked:
        raise RuntimeError(
            "CUDA cannot be used in a process forked after it started: use the 'spawn' start method"
        )
    return _checked(name, *getattr(bindings(), name)(*arguments))


@functools.cache
def device_count() -> int:
    count: int = call("cuDeviceGetCount")
    return count


def _attribute(handle: Any, name: str) -> int:
    which = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    value: int = call("cuDeviceGetAttribute", which, handle)
    return value


def identified(index: int) -> tuple[Any, str, int]:
    """Return the handle, name and capability of a GPU that braze can use. It makes no context."""
    if index >= device_count():
        raise RuntimeError(f"there is no GPU cuda:{index}: the driver reports {device_count()}")
    handle = call("cuDeviceGet", index)
    name = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
    major, minor = (_attribute(handle, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    if (capability := 10 * major + minor) < OLDEST_CAPABILITY:
        raise Unusable(f"{name} has compute capability {major}.{minor}; braze needs 8.0 or later")
    from braze.backends.triton.compiler import assembler_release

    # A driver runs all that was built for its major release.
    found = call("cuDriverGetVersion")
    for needed, what, remedy in (
        (assembler_release(capability), "Triton's assembler", "'triton==3.6.*'"),
        (bindings().CUDA_VERSION // 1000, "cuda-bindings", "'cuda-bindings<13'"),
    ):
        if found // 1000 < needed:
            older = f", or run `pip install {remedy}`" if found >= 12000 else ""
            raise Unusable(
                f"the NVIDIA driver supports CUDA {found // 1000}.{found % 1000 // 10}, and {what} needs "
                f"{needed}: install a newer one from nvidia.com/drivers{older}"
            )
    return handle, name, capability


class Gpu:
    """One GPU's primary context, which other libraries in the process share, and braze's stream on it.

    `with gpu:` makes the context current, and then restores the thread's own: to other libraries that is
    their current device, and a finalizer may run between any two calls.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.handle, self.name, self.capability = identified(index)
        self.shared_limit = _attribute(self.handle, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.multiprocessors = _attribute(self.handle, "MULTIPROCESSOR_COUNT")
        self.reclaimers: list[Callable[[], None]] = []  # Each frees what memory it can.
        self.context = call("cuDevicePrimaryCtxRetain", self.handle)
        # A blocking stream keeps in order with the default one, on which other libraries touch shared memory.
        self.stream = self.call("cuStreamCreate", 0)

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.context)

    def __exit__(self, *error: object) -> None:
        call("cuCtxPopCurrent")

    def call(self, name: str, *arguments: Any) -> Any:
        with self:
            return self.call_within(name, *arguments)

    def call_within(self, name: str, *arguments: Any) -> Any:
        """Call the driver inside `with gpu:`. Modules, graphs and launches can run out of memory too."""
        try:
            return call(name, *arguments)
        except OutOfMemoryError:
            for reclaim in self.reclaimers:
                reclaim()
        return call(name, *arguments)

    def synchronize(self) -> None:
        """Wait for braze's own work."""
        self.call("cuStreamSynchronize", self.stream)

    def pinned_memory(self, size: int) -> int:
        """Return the address of new host memory that kernels and copies reach under that same address."""
        return int(self.call("cuMemHostAlloc", size, PORTABLE | DEVICE_MAPPED))

    def has_reached(self, event: Any) -> bool:
        """Say, without waiting, whether the work ahead of a recorded event has finished."""
        try:
            self.call("cuEventQuery", event)
        except DriverError as error:
            if error.code != "CUDA_ERROR_NOT_READY":
                raise
            return False
        return True

    def device_of(self, address: int) -> int:
        """Return the index of the GPU, this or another, whose memory holds `address`."""
        ordinal = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        index: int = self.call("cuPointerGetAttribute", ordinal, address)
        return index

    def when_dead(self, owner: object, name: str, *arguments: Any) -> None:
        """Call the driver's function `name` when `owner` dies, unless the process is ending."""

        def release() -> None:
            if _forked:
                return
            if name == "cuModuleUnload":  # Events and graphs, in contrast, may be destroyed while in use.
                self.synchronize()
            self.call(name, *arguments)

        weakref.finalize(owner, release).atexit = False
