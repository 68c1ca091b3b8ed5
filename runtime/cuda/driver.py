"""The CUDA driver, with every result checked, and each GPU's context and stream."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from braze.runtime.memory import OutOfMemoryError
from braze.runtime.triton_plans import require_extra

OLDEST_CAPABILITY = 80


class DriverError(RuntimeError):
    """A call of the CUDA driver failed."""


@functools.cache
def bindings() -> Any:
    """Return the initialised driver, or raise an error that says what is missing."""
    require_extra("cuda.bindings", "triton")
    from cuda.bindings import driver

    try:
        (result,) = driver.cuInit(0)
    except RuntimeError as error:
        raise RuntimeError(
            "no NVIDIA driver was found: install one from nvidia.com/drivers to use the GPU"
        ) from error
    if result == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise RuntimeError("the NVIDIA driver found no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    if result:
        raise DriverError(f"cuInit failed with {result.name}: the NVIDIA driver may need updating")
    return driver


def call(name: str, *arguments: Any) -> Any:
    """Call the driver. Return its one output, or a list of several."""
    result, *outputs = getattr(bindings(), name)(*arguments)
    if result:
        raise (OutOfMemoryError if result.name == "CUDA_ERROR_OUT_OF_MEMORY" else DriverError)(
            f"{name} failed with {result.name}"
        )
    return outputs[0] if len(outputs) == 1 else outputs


def device_count() -> int:
    count: int = call("cuDeviceGetCount")
    return count


def device_of(address: int) -> int:
    """Return the index of the GPU whose memory holds `address`."""
    index: int = call(
        "cuPointerGetAttribute", bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    return index


class Gpu:
    """One GPU's primary context, which other libraries in the process share, and braze's stream on it."""

    def __init__(self, index: int) -> None:
        if index >= device_count():
            raise RuntimeError(f"there is no GPU cuda:{index}: the driver reports {device_count()}")
        self.index = index
        self.handle = call("cuDeviceGet", index)
        self.name: str = call("cuDeviceGetName", 256, self.handle).partition(b"\0")[0].decode()
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        if self.capability < OLDEST_CAPABILITY:
            raise RuntimeError(
                f"{self.name} has compute capability {self.capability / 10}; braze needs 8.0 or later"
            )
        self.shared_limit = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.context = call("cuDevicePrimaryCtxRetain", self.handle)
        # A blocking stream keeps in order with the default one, on which other libraries touch shared memory.
        self.stream = self.call("cuStreamCreate", 0)

    def attribute(self, name: str) -> int:
        which = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        value: int = call("cuDeviceGetAttribute", which, self.handle)
        return value

    def call(self, name: str, *arguments: Any) -> Any:
        # Each time, since another library may have changed this thread's context.
        call("cuCtxSetCurrent", self.context)
        return call(name, *arguments)

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def release_with(self, owner: object, name: str, handle: Any) -> None:
        """Have the driver's function `name` free `handle` when `owner` dies. At exit the driver does it."""
        weakref.finalize(owner, self._release, name, handle).atexit = False

    def _release(self, name: str, handle: Any) -> None:
        self.synchronize()
        self.call(name, handle)
