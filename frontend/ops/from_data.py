"""Making tensors of existing data: Python's sequences, arrays and buffers, copied or shared."""

from __future__ import annotations

import functools
import itertools
import struct
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import method, publish
from braze.core.tensor import constants
from braze.core.tensor.devices import DeviceLike, device_name
from braze.core.tensor.layout import MAXIMUM_RANK, dense_layout
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.ops.dlpack import from_cuda_array, from_dlpack
from braze.ops.factory_arguments import check_fits, finish, natural_type, placement, plain_number
from braze.runtime.memory import allocating
from braze.storage import FileBytes

FEW_NUMBERS = 64
_PLAIN_NUMBERS = frozenset((bool, int, float))
_NESTINGS = frozenset((list, tuple))


def _leaf_types(data: Any) -> set[type]:
    """Return the types at the first depth of nested lists that holds anything but lists."""
    level = [data]
    for _ in range(MAXIMUM_RANK + 1):
        types = set(map(type, level))
        if not types or not types <= _NESTINGS:
            return types
        level = level[0] if len(level) == 1 else list(itertools.chain.from_iterable(level))
    raise ValueError(f"tensor: the data nests more than {MAXIMUM_RANK} deep")


def _unwrapped(data: Any, seen: set[dtypes.dtype]) -> Any:
    """Return mixed data as lists, arrays and numbers, and note the dtype of each part."""
    if isinstance(data, Tensor):
        if data.numel() != 1:
            raise ValueError("only one element tensors can be converted to Python scalars; use stack()")
        seen.add(data.dtype)
        return data.item()
    if isinstance(data, (np.ndarray, np.generic)):
        seen.add(host_memory.dtype_of(data))
        return data
    if isinstance(data, (int, float, complex)):
        seen.add(natural_type(plain_number(data, "tensor")))
        return data
    if isinstance(data, (str, bytes)):
        raise TypeError(f"tensor: invalid data type {type(data).__name__!r}")
    if isinstance(data, dict) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise RuntimeError(f"tensor: could not infer dtype of {type(data).__name__}")
    return [_unwrapped(item, seen) for item in data]


@allocating
def _from_python(data: Any, dtype: dtypes.dtype | None, device: str) -> Tensor:
    types = _leaf_types(data)
    if types <= _PLAIN_NUMBERS:
        found = dtypes.int64 if int in types else dtypes.bool_
        if float in types or not types:
            found = dtypes.default_float()
    else:
        seen: set[dtypes.dtype] = set()
        data = _unwrapped(data, seen)
        found = functools.reduce(dtypes.promote_types, seen or [dtypes.default_float()])
    dtype = dtype or found
    wide: Any = (np.int64, np.int64, np.float64, np.complex128)[max(found.category, dtype.category)]
    if found.is_complex and not dtype.is_complex and dtype is not dtypes.bool_:
        raise TypeError(f"tensor: complex numbers cannot become {dtype}")
    try:
        array = np.array(data, dtype.numpy if dtype is dtypes.uint64 and wide is np.int64 else wide)
    except OverflowError:
        raise ValueError("tensor: an integer in the data overflows int64") from None
    except ValueError as error:
        raise ValueError(f"tensor: expected nested sequences of equal length: {error}") from None
    if dtype.category == dtypes.INTEGER and array.dtype != dtype.numpy and array.size:
        check_fits(array.min().item(), dtype, "tensor")
        check_fits(array.max().item(), dtype, "tensor")
    return _converted(array, dtype, device)


def _converted(array: Any, dtype: dtypes.dtype | None, device: str) -> Tensor:
    if dtype in dtypes.FLOAT8:  # NumPy's cast would overflow to other values than a kernel's.
        return host_memory.from_array(array, None, device).to(dtype)
    return host_memory.from_array(array, dtype, device)


def _from_few_numbers(data: Any, dtype: dtypes.dtype | None) -> Tensor | None:
    """Convert one number or a short list of them, without NumPy, which takes microseconds to start."""
    items, shape = (data, (len(data),)) if type(data) in _NESTINGS else ((data,), ())
    if not 0 < len(items) <= FEW_NUMBERS or not _PLAIN_NUMBERS.issuperset(types := set(map(type, items))):
        return None
    dtype = dtype or (dtypes.default_float() if float in types else dtypes.int64 if int in types else None)
    if dtype not in (dtypes.float32, dtypes.int64, dtypes.float64):
        return None
    result = host_memory.uninitialized(dense_layout(shape, dtype, "cpu"))
    try:
        struct.pack_into(dtype.numpy.char * len(items), result._cell.node.buffer.block[1], 0, *items)
    except (OverflowError, struct.error):
        return None
    return result


@publish(method=False, takes_tensors=False)
def tensor(data: Any, *, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Tensor:
    """Copy numbers, nested sequences, an array or a tensor into a new tensor."""
    if dtype is not None:
        dtype = constants.checked_dtype(dtype, dtypes.float32)
    if isinstance(data, Tensor):
        result = data.detach().to(device=device, dtype=dtype, copy=True)
    elif isinstance(data, (np.ndarray, np.generic)):
        result = _converted(np.asarray(data), dtype, placement(device, options))
    elif (where := placement(device, options)) != "cpu" or (few := _from_few_numbers(data, dtype)) is None:
        result = _from_python(data, dtype, where)
    else:
        result = few
    return finish(result, "tensor", options)


@method
def new_tensor(
    self: Tensor, data: Any, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Tensor:
    """Copy data into a tensor of this one's dtype and device."""
    return tensor(data, dtype=dtype or self.dtype, device=device_name(device, self._layout.device), **options)


@publish(method=False, takes_tensors=False)
@allocating
def from_numpy(array: Any) -> Tensor:
    """Return a tensor that shares an array's memory. A read-only array is copied."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(array).__name__})")
    return host_memory.import_array(array if array.flags.writeable else array.copy("K"))


@publish(method=False, takes_tensors=False)
def as_tensor(data: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    """Convert to a tensor, sharing memory and history where possible."""
    if isinstance(data, np.ndarray):
        return from_numpy(data).to(device=placement(device, {}), dtype=dtype)
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    if hasattr(data, "__cuda_array_interface__"):
        return from_cuda_array(data).to(device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


@publish(method=False, takes_tensors=False)
def frombuffer(
    buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """View an object's bytes as a flat tensor."""
    array = np.frombuffer(buffer, constants.checked_dtype(dtype, dtypes.default_float()).numpy, count, offset)
    return from_numpy(array).requires_grad_(requires_grad)


@publish(method=False, takes_tensors=False)
def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Make a tensor of a tensor, an array, a buffer or a sequence, sharing its memory if it may."""
    if isinstance(obj, FileBytes):
        return obj  # type: ignore[return-value]  # Only safetensors passes one, and then views it.
    if isinstance(obj, (bytes, bytearray, memoryview)):
        obj = frombuffer(obj, dtype=dtype)
    elif hasattr(obj, "__dlpack__") and not isinstance(obj, (Tensor, np.ndarray)):
        obj = from_dlpack(obj)
    elif not isinstance(obj, Tensor) and hasattr(obj, "__cuda_array_interface__"):
        obj = from_cuda_array(obj)
    source = from_numpy(obj) if isinstance(obj, np.ndarray) else obj
    result = as_tensor(source, dtype, device)
    if copy is False and result is not source:
        raise ValueError("asarray: cannot give this dtype and device without a copy")
    result = result.clone() if copy and result is source else result
    if not result.is_leaf:
        return result.detach() if requires_grad is False else result
    return result if requires_grad is None else result.requires_grad_(requires_grad)
