"""Sharing memory through DLPack and `__cuda_array_interface__`.

NumPy makes and consumes the capsules, deleters and all. It knows neither GPUs nor bfloat16, so it is
shown host integers of the same width, which it never reads, and the header is corrected around it.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from braze import sharing
from braze.devices import DeviceLike, device_name
from braze.ir import dtypes
from braze.layout import contiguous_strides
from braze.registry import attribute, method, publish
from braze.runtime.executors import executor_for
from braze.tensors import Tensor

CPU, CUDA, PINNED = 1, 2, 3
UNSIGNED, BFLOAT = 1, 4
# Where the tensor lies in each kind of capsule: the versioned one begins with four words of its own.
HEADER_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def _header(capsule: Any) -> _Header:
    for name, offset in HEADER_OFFSETS.items():
        if _is_named(capsule, name):
            return _Header.from_address(_pointer(capsule, name) + offset)
    raise RuntimeError("from_dlpack: invalid capsule; each can be consumed only once")


def _exported(tensor: Tensor) -> Any:
    """Return an array over the tensor's memory, wherever that is, once the memory holds its value."""
    array = sharing.export_array(tensor)
    executor_for(tensor._layout.device).synchronize()
    return array


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return (CPU if self._layout.device == "cpu" else CUDA), self.device.index or 0


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    """The value is complete on return, so it is ready for any `stream`."""
    if self.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if dl_device is not None and tuple(dl_device) != __dlpack_device__(self):
        raise BufferError(
            f"cannot export a tensor on {self.device} to DLPack device {dl_device}; move it first"
        )
    array, is_bfloat = _exported(self.clone() if copy else self), self.dtype is dtypes.bfloat16
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(max_version=max_version)
    header = _header(capsule)
    header.device_type, header.device_id = __dlpack_device__(self)
    if is_bfloat:
        header.type_code = BFLOAT
    return capsule


@publish(method=False)
def to_dlpack(tensor: Tensor) -> Any:
    return __dlpack__(tensor.detach())


class _Offer:
    """Offers a bare capsule through the protocol."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _from_capsule(capsule: Any) -> Tensor:
    header = _header(capsule)
    if header.device_type not in (CPU, CUDA, PINNED):
        raise BufferError(f"from_dlpack: braze has no device of DLPack type {header.device_type}")
    device = device_name(header.device_id) if header.device_type == CUDA else "cpu"
    is_bfloat = header.type_code == BFLOAT
    header.device_type, header.device_id, header.type_code = (
        CPU,
        0,
        UNSIGNED if is_bfloat else header.type_code,
    )
    array = np.from_dlpack(_Offer(capsule))
    return sharing.import_array(array.view(dtypes.bfloat16.numpy) if is_bfloat else array, device)


@publish(method=False)
def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Any:
    if isinstance(ext_tensor, Tensor) and not ext_tensor.requires_grad:
        result = ext_tensor.detach()
    elif isinstance(ext_tensor, np.ndarray):
        result = sharing.import_array(ext_tensor)
    else:
        # With no stream named, the producer orders its work before the default stream; braze's follows it.
        result = _from_capsule(ext_tensor.__dlpack__() if hasattr(ext_tensor, "__dlpack__") else ext_tensor)
    return result.to(device=device, copy=bool(copy))


@attribute
def __cuda_array_interface__(self: Tensor) -> dict[str, Any]:
    if self._layout.device == "cpu" or self.dtype is dtypes.bfloat16:
        raise AttributeError(f"a {self.dtype} tensor on {self.device} has no __cuda_array_interface__")
    if self.requires_grad:
        raise RuntimeError("Can't get __cuda_array_interface__ on a tensor that requires grad; use detach()")
    # A consumer keeps only the tensor alive, so the tensor keeps its memory shared.
    self._lent_array = array = _exported(self)
    address = array.ctypes.data if array.size else 0
    strides = None if self._layout.contiguous else array.strides
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "data": (address, False),
        "strides": strides,
    }


def from_cuda_array(source: Any) -> Tensor:
    """Return a tensor that shares the memory of an object with `__cuda_array_interface__`."""
    from braze.runtime.cuda import driver

    described = source.__cuda_array_interface__
    if described.get("mask") is not None:
        raise NotImplementedError("masked CUDA arrays are not supported")
    dtype, shape, address = (
        sharing.dtype_of(np.empty(0, described["typestr"])),
        described["shape"],
        described["data"][0],
    )
    if 0 in shape:
        return sharing.from_array(np.empty(shape), dtype, device_name("cuda"))
    device = device_name(driver.device_of(address))
    if described.get("stream") is not None:
        driver.call("cuStreamSynchronize", described["stream"])
    strides = described.get("strides") or [stride * dtype.itemsize for stride in contiguous_strides(shape)]
    return sharing.import_memory(
        address, shape, sharing.element_strides(shape, strides, dtype), dtype, device, source
    )
