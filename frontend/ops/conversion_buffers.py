"""Sharing memory with other libraries, through DLPack and the buffer protocol. NumPy does the packing."""

from __future__ import annotations

from typing import Any

import numpy as np

from braze import formats, sharing
from braze.devices import DeviceLike
from braze.ir import dtypes
from braze.ops.creation import as_tensor, from_numpy
from braze.registry import method, publish
from braze.storage import FileBytes
from braze.tensors import Tensor

DLPACK_CPU, DLPACK_CUDA = 1, 2


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if self._layout.device != "cpu" or self.dtype is dtypes.bfloat16:
        raise BufferError(f"braze cannot export {self.dtype} on {self.device} through DLPack")
    return sharing.export_array(self).__dlpack__(**options)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return (DLPACK_CUDA if self.is_cuda else DLPACK_CPU), self.device.index or 0


@publish(method=False)
def to_dlpack(tensor: Tensor) -> Any:
    return __dlpack__(tensor.detach())


class _Capsule:
    """Offers a bare capsule through the protocol."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


@publish(method=False)
def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Any:
    if isinstance(ext_tensor, Tensor) and not ext_tensor.requires_grad:
        result = ext_tensor.detach()
    elif hasattr(ext_tensor, "__dlpack__"):
        result = sharing.import_array(np.from_dlpack(ext_tensor))
    else:
        try:
            result = sharing.import_array(np.from_dlpack(_Capsule(ext_tensor)))
        except ValueError as error:
            raise RuntimeError("from_dlpack: invalid capsule; each can be consumed only once") from error
        # NumPy takes a capsule with no version for read-only, though its format has no such flag.
        if result.numel():
            memory = result._cell.shared.buffer
            result = sharing.import_memory(
                memory.address, result.shape, result.stride(), result.dtype, "cpu", memory
            )
    return result.to(device=device, copy=bool(copy))


@publish(method=False)
def frombuffer(
    buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Any:
    array = np.frombuffer(buffer, formats.checked_dtype(dtype, dtypes.default_float()).numpy, count, offset)
    return from_numpy(array).requires_grad_(requires_grad)


@publish(method=False)
def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Any:
    if isinstance(obj, FileBytes):
        return obj
    if isinstance(obj, (bytes, bytearray, memoryview)):
        obj = frombuffer(obj, dtype=dtype)
    elif hasattr(obj, "__dlpack__") and not isinstance(obj, (Tensor, np.ndarray)):
        obj = from_dlpack(obj)
    source = from_numpy(obj) if isinstance(obj, np.ndarray) else obj
    result = as_tensor(source, dtype, device)
    if copy is False and result is not source:
        raise ValueError("asarray: cannot give this dtype and device without a copy")
    result = result.clone() if copy and result is source else result
    return result.requires_grad_(requires_grad) if requires_grad is not None and result.is_leaf else result
