"""Sharing memory with other libraries, through the buffer protocol."""

from __future__ import annotations

from typing import Any

import numpy as np

from braze import formats
from braze.devices import DeviceLike
from braze.ir import dtypes
from braze.ops.creation import as_tensor, from_numpy
from braze.ops.dlpack import from_cuda_array, from_dlpack
from braze.registry import publish
from braze.storage import FileBytes
from braze.tensors import Tensor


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
    elif not isinstance(obj, Tensor) and hasattr(obj, "__cuda_array_interface__"):
        obj = from_cuda_array(obj)
    source = from_numpy(obj) if isinstance(obj, np.ndarray) else obj
    result = as_tensor(source, dtype, device)
    if copy is False and result is not source:
        raise ValueError("asarray: cannot give this dtype and device without a copy")
    result = result.clone() if copy and result is source else result
    return result.requires_grad_(requires_grad) if requires_grad is not None and result.is_leaf else result
