"""Turn a list of samples into a batch of tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import braze
from braze.core.recording import host_memory
from braze.core.recording.pieces import joined
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.runtime.memory import allocating


@allocating
def _stacked_arrays(arrays: Sequence[Any]) -> Tensor:
    for position, array in enumerate(arrays):
        if np.shape(array) != arrays[0].shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(arrays[0].shape)} at entry 0 "
                f"and {list(np.shape(array))} at entry {position}"
            )
    return host_memory.from_array(np.array(arrays))


@allocating
def _stacked(tensors: Sequence[Any]) -> Any:
    # Even a few are copied at once: a kernel with an input for each would be compiled for each batch size.
    result = joined(tensors, 0, True, few_pending=0)
    return braze.stack(list(tensors)) if result is None else result


def _rebuilt(model: Any, items: Any) -> Any:
    """Return `items`, a dict or a list, in the container type of `model`. Plain tuples become lists."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        if isinstance(model, MutableMapping):
            twin = copy.copy(model)
            twin.update(items)
            return twin
        return type(model)(items)
    except TypeError:
        return items


def pinned(batch: Any) -> Any:
    """Return a batch with its tensors, and anything else that has `pin_memory`, in pinned memory."""
    if hasattr(batch, "pin_memory"):
        return batch.pin_memory()
    if isinstance(batch, Mapping):
        return _rebuilt(batch, {key: pinned(item) for key, item in batch.items()})
    is_container = isinstance(batch, Sequence) and not isinstance(batch, (str, bytes))
    return _rebuilt(batch, [pinned(item) for item in batch]) if is_container else batch


def default_collate(batch: Sequence[Any]) -> Any:
    """Turn a list of samples into a batch of the same structure."""
    first = batch[0]
    if isinstance(first, Tensor):
        return _stacked(batch)
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (np.ndarray, np.generic)):
        return _stacked_arrays(batch)
    if isinstance(first, (int, float)):
        return braze.tensor(batch, dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _rebuilt(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"the samples of a batch must be of equal size, but have lengths {sorted(lengths)}"
            )
        return _rebuilt(first, [default_collate(column) for column in zip(*batch)])
    raise TypeError(
        f"default_collate: expected tensors, arrays, numbers, strings, dicts or lists, not {type(first)}"
    )


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays in one sample into tensors."""
    if isinstance(data, (np.ndarray, np.generic)):
        return data if data.dtype.kind in "SUO" else braze.as_tensor(data)
    if isinstance(data, Mapping):
        return _rebuilt(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _rebuilt(data, [default_convert(item) for item in data])
    return data


Collate = Callable[[Any], Any]
