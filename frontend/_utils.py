"""The functions that files name to rebuild a tensor. A damaged file may give them anything."""

from __future__ import annotations

from typing import Any

import braze
from braze.compat.spellings import extend
from braze.core.tensor.layout import checked_type
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.storage import TypedStorage, set_user_state, tensor_on


def _check_geometry(offset: Any, size: Any, stride: Any) -> None:
    if not isinstance(size, (tuple, list)) or not isinstance(stride, (tuple, list)):
        raise RuntimeError("a tensor's sizes or strides are not sequences")
    numbers = (offset, *size, *stride)
    if len(size) != len(stride) or any(type(n) is not int or not 0 <= n < 1 << 62 for n in numbers):
        raise RuntimeError(f"a tensor has invalid sizes {size}, strides {stride} or offset {offset}")


@shared_with_torch
def _rebuild_tensor(storage: Any, storage_offset: Any, size: Any, stride: Any) -> Any:
    _check_geometry(storage_offset, size, stride)
    if not isinstance(storage, TypedStorage):
        raise RuntimeError(f"a tensor's storage is a {type(storage).__name__}")
    checked_type(size, storage.dtype, "cpu")
    return tensor_on(storage, storage_offset, size, stride)


@shared_with_torch
def _rebuild_tensor_v2(
    storage: Any,
    storage_offset: Any,
    size: Any,
    stride: Any,
    requires_grad: bool,
    backward_hooks: Any,
    metadata: Any = None,
) -> Any:
    """Hooks are never saved, so their table is always empty."""
    flags = metadata or {}
    if not isinstance(flags, dict) or flags.keys() - {"conj", "neg"}:
        raise RuntimeError(f"a tensor has the flags {metadata}, which braze does not support")
    tensor = _rebuild_tensor(storage, storage_offset, size, stride)
    if flags.get("neg"):
        tensor = _rebuild_tensor(TypedStorage(-storage.whole), storage_offset, size, stride)
    tensor = tensor.conj().detach() if flags.get("conj") else tensor
    return tensor.requires_grad_() if requires_grad else tensor


@shared_with_torch
def _rebuild_tensor_v3(
    storage: Any,
    storage_offset: Any,
    size: Any,
    stride: Any,
    requires_grad: bool,
    backward_hooks: Any,
    dtype: Any,
    metadata: Any = None,
) -> Any:
    """The newer dtypes have no storage class, so their elements are saved as bytes."""
    if not isinstance(storage, TypedStorage) or not isinstance(dtype, dtypes.dtype):
        raise RuntimeError(f"a tensor of {dtype} cannot be made from a {type(storage).__name__}")
    geometry = storage_offset, size, stride
    return _rebuild_tensor_v2(storage.holding(dtype), *geometry, requires_grad, backward_hooks, metadata)


@shared_with_torch
def _rebuild_meta_tensor_no_storage(dtype: dtypes.dtype, size: Any, stride: Any, requires_grad: bool) -> Any:
    _check_geometry(0, size, stride)
    return braze.empty_strided(size, stride, dtype=dtype, device="meta").requires_grad_(bool(requires_grad))


@shared_with_torch
def _rebuild_sparse_tensor(layout: Any, data: Any) -> Any:
    return braze.sparse.creation.restored(layout, data)


@shared_with_torch
def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Any:
    return braze.nn.Parameter(data, requires_grad)


@shared_with_torch
def _rebuild_parameter_with_state(data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any) -> Any:
    return set_user_state(_rebuild_parameter(data, requires_grad, backward_hooks), state)


extend(__name__)
