"""Sharing memory through DLPack and `__cuda_array_interface__`.

NumPy makes and consumes the capsules, deleters and all. It knows neither GPUs nor the narrow floats, so it
is shown host integers of the same width, which it never reads, and the header is corrected around it.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import attribute, method, publish
from braze.core.tensor.devices import DeviceLike, device_name
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.runtime.executors import executor_for

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
UNSIGNED = 1
# The codes of the types that NumPy lacks. DLPack numbers the 8-bit floats in braze's order.
TYPE_CODES = {dtypes.bfloat16: 4, **{dtype: code for code, dtype in enumerate(dtypes.FLOAT8, 10)}}
READ_ONLY, IS_COPIED = 1, 2
VERSION = (1, 0)
VERSIONED = b"dltensor_versioned"
# Where the tensor lies in each kind of capsule: the versioned one begins with four words of its own.
HEADER_OFFSETS = {b"dltensor": 0, VERSIONED: 32}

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
            address = _pointer(capsule, name)
            # Under another major version, nothing but the version itself may be read.
            if name == VERSIONED and (major := ctypes.c_uint32.from_address(address).value) != VERSION[0]:
                raise BufferError(f"from_dlpack: braze reads DLPack {VERSION[0]}, not {major}")
            return _Header.from_address(address + offset)
    raise RuntimeError("from_dlpack: invalid capsule; each can be consumed only once")


def _flags(capsule: Any) -> ctypes.c_uint64:
    """They precede the tensor. An unversioned capsule has none."""
    if not _is_named(capsule, VERSIONED):
        return ctypes.c_uint64()
    return ctypes.c_uint64.from_address(ctypes.addressof(_header(capsule)) - 8)


def _exported(tensor: Tensor) -> Any:
    """Return an array over the tensor's memory, wherever that is, once the memory holds its value."""
    array = host_memory.export_array(tensor)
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
    if stream is not None and not isinstance(stream, int):
        raise TypeError(f"stream must be an integer or None, not {type(stream).__name__}")
    if stream == 0 and self._layout.device != "cpu":
        raise ValueError("stream 0 is ambiguous: pass 1 for the legacy default stream, or 2 for the thread's")
    if (
        dl_device is not None
        and tuple(dl_device) == (CPU, 0) != __dlpack_device__(self)
        and copy is not False
    ):
        self, copy = self.cpu(), True
    if dl_device is not None and tuple(dl_device) != __dlpack_device__(self):
        raise BufferError(
            f"cannot export a tensor on {self.device} to DLPack device {dl_device}; move it first"
        )
    if self._layout.conjugated and not copy:
        raise BufferError("Can't export tensors with the conjugate or negative bit set; resolve it first")
    array, code = _exported(self.clone() if copy else self), TYPE_CODES.get(self.dtype)
    capsule = (array.view(f"u{array.itemsize}") if code else array).__dlpack__(max_version=max_version)
    header = _header(capsule)
    header.device_type, header.device_id = __dlpack_device__(self)
    header.type_code = code or header.type_code
    _flags(capsule).value |= IS_COPIED if copy else 0
    return capsule


@publish(method=False, takes_tensors=False)
def to_dlpack(tensor: Tensor) -> Any:
    """Return a DLPack capsule that shares a tensor's memory."""
    return __dlpack__(tensor.detach())


class _Offer:
    """Offers a bare capsule through the protocol."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _from_capsule(capsule: Any) -> Tensor:
    header = _header(capsule)
    if header.device_type not in (CPU, CUDA, PINNED, MANAGED):
        raise BufferError(f"from_dlpack: braze has no device of DLPack type {header.device_type}")
    device = device_name(header.device_id) if header.device_type in (CUDA, MANAGED) else "cpu"
    own = header.device_type, header.device_id, header.type_code
    disguised = next((dtype for dtype, code in TYPE_CODES.items() if code == header.type_code), None)
    writable = not _flags(capsule).value & READ_ONLY
    header.device_type, header.device_id, header.type_code = CPU, 0, UNSIGNED if disguised else own[2]
    try:
        array = np.from_dlpack(_Offer(capsule))
    finally:
        # The producer's deleter, or another consumer if this one fails, must find the header as it was.
        header.device_type, header.device_id, header.type_code = own
    # Only the capsule knows: NumPy makes the array of an unversioned one read-only, and NumPy 2.1 of any.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, not writable)}
    array = np.asarray(SimpleNamespace(__array_interface__=interface, source=array))
    return _imported(array.view(disguised.numpy) if disguised else array, device)


def _imported(array: Any, device: str) -> Tensor:
    if device != "cpu":
        if array.size and array.ctypes.data % array.itemsize:
            raise ValueError("the array's address is not a multiple of its element size; copy it first")
        # The producer may reuse the memory as soon as the array dies, so kernels must have finished with it.
        gpu = _gpu(device)
        gpu.when_dead(array, "cuStreamSynchronize", gpu.stream)
    return host_memory.import_array(array, device)


def _gpu(device: DeviceLike) -> Any:
    from braze.cuda.selection import executor_of

    return executor_of(device).gpu


def _capsule_of(producer: Any) -> Any:
    kind, index = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (CPU, 0)
    # The producer makes this stream wait for its work. Told of none, PyTorch would not synchronize at all.
    options = {"stream": int(_gpu(index).stream)} if kind in (CUDA, MANAGED) else {}
    try:
        return producer.__dlpack__(max_version=VERSION, **options)
    except TypeError:  # A producer from before there were versions.
        return producer.__dlpack__(**options)


@publish(method=False, takes_tensors=False)
def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Share another library's memory. If that is read-only, so is the tensor."""
    if isinstance(ext_tensor, Tensor) and not ext_tensor.requires_grad:
        result = ext_tensor.detach()
    elif isinstance(ext_tensor, np.ndarray):
        result = host_memory.import_array(ext_tensor)
    else:
        capsule = _capsule_of(ext_tensor) if hasattr(ext_tensor, "__dlpack__") else ext_tensor
        result = _from_capsule(capsule)
    if copy is False and device is not None and device_name(device) != result._layout.device:
        raise ValueError(
            f"from_dlpack: moving from {result.device} to {device} needs a copy, and copy is False"
        )
    return result.to(device=device, copy=bool(copy))


@attribute
def __cuda_array_interface__(self: Tensor) -> dict[str, Any]:
    if self._layout.device == "cpu" or not self.dtype.in_numpy:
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
        "data": (address, not array.flags.writeable),
        "strides": strides,
    }


def from_cuda_array(source: Any) -> Tensor:
    """Return a tensor that shares the memory of an object with `__cuda_array_interface__`."""
    described = source.__cuda_array_interface__
    (address, read_only), stream = described["data"], described.get("stream")
    if described.get("mask") is not None:
        raise NotImplementedError("masked CUDA arrays are not supported")
    if read_only:
        raise TypeError("a tensor cannot share a read-only CUDA array; copy it first")
    if stream == 0:
        raise ValueError("__cuda_array_interface__ does not allow stream 0, which is ambiguous")
    if 0 in described["shape"]:
        return host_memory.from_array(
            np.empty(described["shape"], described["typestr"]), None, device_name("cuda")
        )
    device = device_name(_gpu(None).device_of(address))
    if stream is not None:
        _gpu(device).call("cuStreamSynchronize", stream)
    # The two interfaces describe memory alike.
    interface = {key: described.get(key) for key in ("shape", "typestr", "data", "strides")}
    return _imported(np.asarray(SimpleNamespace(__array_interface__=interface, source=source)), device)
