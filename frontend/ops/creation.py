"""Making tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from braze import ir, sharing
from braze.aliasing import assign
from braze.composite import composite
from braze.devices import DeviceLike, device_name
from braze.ir import Operand, Shape, Value, dtypes
from braze.registry import method, publish
from braze.tensors import Tensor


@composite(name="full")
def filled(shape: Shape, value: Operand, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.full(shape, value, dtype)


@method
def fill_(self: Tensor, value: Any) -> Tensor:
    layout = self._layout
    assign(self, filled(layout.shape, value, layout.dtype, device=layout.device), "fill_", fresh=True)
    return self


@method
def zero_(self: Tensor) -> Tensor:
    return fill_(self, 0)


@publish(method=False)
def zeros(
    *size: Any, dtype: dtypes.dtype | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Any:
    shape = size[0] if len(size) == 1 and isinstance(size[0], (tuple, list)) else size
    result = filled(shape, 0, dtype or dtypes.default_float(), device=device_name(device))
    return result.requires_grad_(requires_grad)


@publish(method=False)
def tensor(
    data: Any, *, dtype: dtypes.dtype | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Any:
    array = np.asarray(data)
    if dtype is None and array.dtype == np.float64 and not isinstance(data, (np.ndarray, np.generic)):
        dtype = dtypes.default_float()
    return sharing.from_array(array, dtype, device_name(device)).requires_grad_(requires_grad)


@publish(method=False)
def from_numpy(array: Any) -> Tensor:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(array).__name__})")
    return sharing.import_array(array)
