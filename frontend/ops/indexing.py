"""`tensor[key]`, to read and to write."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from braze import ir
from braze.core.recording import host_memory, result_strides, viewing, writes
from braze.core.recording.composite import composite
from braze.core.recording.registry import method, publish
from braze.core.tensor.levels import is_mapped, unwrapped
from braze.core.tensor.tensors import Tensor
from braze.core.tensor.view_kinds import NARROW, RESHAPE
from braze.ir import Index, Shape, Value, dtypes
from braze.ops.creation import filled
from braze.ops.from_data import tensor as make_tensor
from braze.ops.views import unsqueeze

MASK_TYPES = (dtypes.bool_, dtypes.uint8)
FIRST_POSITION = (NARROW, (0, 1), ())
SHORT_LIST = 32
# Up to this size a mask's positions get room for all, which saves a pass to count them.
ROOM_FOR_ALL = 4096


def _sliced(tensor: Tensor, dim: int, key: slice) -> Any:
    if key.start is None and key.stop is None and key.step is None:
        return tensor
    start, stop, step = key.indices(tensor._layout.type.shape[dim])
    if step < 0:
        raise ValueError("step must be greater than zero")
    length = (stop - start + step - 1) // step if stop > start else 0
    return viewing.view(tensor, "slice", (NARROW, (dim, step), (length,)), start)


def _as_key(item: Any, device: str) -> Any:
    """Return an item of a key that is not yet plain as an int, or a tensor of indices or of truths."""
    if type(item) is not Tensor and isinstance(item, (bool, np.bool_, list, tuple, range, np.ndarray)):
        item = make_tensor(item, dtype=dtypes.int64 if isinstance(item, (list, tuple)) and not item else None)
    if not isinstance(item, Tensor):
        if not hasattr(item, "__index__"):
            raise IndexError(
                f"only integers, slices, ..., None and index tensors are valid indices, not {item!r}"
            )
        return operator.index(item)
    layout = item._layout
    if layout.dtype.is_inexact:
        raise IndexError(f"tensors used as indices must be long, int, byte or bool tensors, not {item.dtype}")
    if not layout.shape and layout.dtype not in MASK_TYPES and not is_mapped(item):
        return host_memory.read_number(item)
    if layout.device not in ("cpu", device):
        raise RuntimeError(f"indices on {item.device} cannot index a tensor on {device}")
    return item if layout.device == device else item.to(device)


def _split_key(tensor: Tensor, key: Any) -> tuple[Any, dict[int, Tensor]]:
    """Apply the parts of a key that give a view. Return it, and the index tensors by first dimension."""
    if type(key) is list and len(key) < SHORT_LIST and any(map(_is_axis, key)):
        key = tuple(key)
    items, spare, dim = [], len(tensor._layout.shape), 0
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is slice or type(item) is int:
            spare -= 1
        elif item is not None and item is not Ellipsis:
            item = _as_key(item, tensor._layout.device)
            spare -= len(item._layout.shape) if type(item) is not int and _is_mask(item) else 1
        items.append(item)
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {tensor.ndim}")
    advanced: dict[int, Tensor] = {}
    for item in items:
        if type(item) is int:
            size = tensor._layout.type.shape[dim]
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds for dimension {dim} with size {size}")
            tensor = viewing.view(tensor, "select", (NARROW, (dim, 1), ()), item % size)
        elif type(item) is slice:
            tensor, dim = _sliced(tensor, dim, item), dim + 1
        elif item is Ellipsis:
            dim, spare = dim + spare, 0
        elif item is None:
            tensor, dim = unsqueeze(tensor, dim), dim + 1
        elif item._layout.dtype not in MASK_TYPES:
            advanced[dim], dim = item, dim + 1
        else:
            if not item.ndim:
                tensor, item = unsqueeze(tensor, dim), unsqueeze(item, 0)
            if item.shape != tensor.shape[dim : dim + item.ndim]:
                raise IndexError(
                    f"The shape of the mask {list(item.shape)} does not match the shape "
                    f"of the indexed tensor {list(tensor.shape)} at dimension {dim}"
                )
            advanced[dim], dim = item, dim + item.ndim
    return tensor, advanced


def _is_axis(item: Any) -> bool:
    """Whether an item makes a short list stand for a tuple of keys, as it does in PyTorch."""
    return (
        item is None or item is Ellipsis or isinstance(item, (slice, list, tuple, range, np.ndarray, Tensor))
    )


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item._layout.dtype in MASK_TYPES


@composite(name="nonzero")
def _compacted(mask: Value, room: Index | None) -> list[Value]:
    return ir.compact(
        ir.ne(mask, 0) if mask.dtype is not dtypes.bool_ else mask, mask.numel() if room is None else room
    )


@composite(name="nonzero")
def _unravelled(positions: Value, shape: Shape) -> list[Value]:
    coordinates = []
    for extent in reversed(shape[1:]):
        coordinates.append(ir.fmod(positions, ir.maximum(extent, 1)))
        positions = ir.quotient(positions, ir.maximum(extent, 1))
    return [positions, *reversed(coordinates)]


def true_positions(mask: Tensor) -> list[Tensor]:
    """Return the coordinates of the non-zero elements. Their count depends on data, so this runs at once."""
    layout = (mask := unwrapped(mask))._layout
    if layout.numel > ROOM_FOR_ALL or layout.device != "cpu":
        positions = _compacted(mask, mask.count_nonzero().item())[0]
    else:
        everything, count = _compacted(mask, None)
        positions = host_memory.leading(everything, host_memory.read_number(count))
        # Bounds on them spare each use as an index a look at them.
        positions._cell.node.buffer.facts = {"extremes": (0, layout.numel - 1)}
    return _unravelled(positions, layout.type.shape) if len(layout.shape) > 1 else [positions]


def _per_dimension(advanced: dict[int, Tensor]) -> list[Tensor | None]:
    indices: list[Tensor | None] = []
    for dim, index in advanced.items():
        indices += [None] * (dim - len(indices))
        indices += true_positions(index) if index._layout.dtype in MASK_TYPES else [index]
    return indices


def _coordinates(x: Value, indices: Sequence[Value | None]) -> list[Value]:
    """Return, for each dimension of `x`, the coordinate that each element of `x[indices]` comes from."""
    indexed = {dim: index for dim, index in enumerate(indices) if index is not None}
    try:
        common = ir.broadcast_shapes(*(index.shape for index in indexed.values()))
    except RuntimeError as error:
        raise IndexError(
            f"shape mismatch: indexing tensors could not be broadcast together: {error}"
        ) from None
    place = result_strides.place_of_indexed(list(indexed))
    rest = [dim for dim in range(x.ndim) if dim not in indexed]
    extents = [x.shape[dim] for dim in rest]
    shape = (*extents[:place], *common, *extents[place:])
    at = {dim: ir.iota(shape, slot + len(common) * (slot >= place)) for slot, dim in enumerate(rest)}
    for dim, index in indexed.items():
        message = f"index {{value}} is out of bounds for dimension {dim} with size {{size}}"
        safe = ir.checked_index(index.expand(common), x.shape[dim], IndexError, message, negative=True)
        at[dim] = safe.reshape(common + (1,) * (len(rest) - place)).expand(shape)
    return [at[dim] for dim in range(x.ndim)]


@composite(keeps_layout=result_strides.indexed)
def _index(input: Value, indices: Sequence[Value | None]) -> Value:
    return ir.gather(input, _coordinates(input, indices))


def _without_leading_ones(value: Any, ndim: int) -> Any:
    while value.ndim > ndim and value.shape[0] == 1:
        value = value.reshape(value.shape[1:])
    return value


@composite
def _index_put(input: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    if values.dtype is not input.dtype:
        raise RuntimeError(
            f"the source and destination dtypes must match, got {values.dtype} and {input.dtype}"
        )
    at = _coordinates(input, indices)
    values = _without_leading_ones(values, at[0].ndim).expand(at[0].shape)
    return ir.scatter(input, values, at, "sum" if accumulate else None)


@composite(name="index_put")
def _fill_where(input: Value, mask: Value, value: Value, dim: int) -> Value:
    spread = mask.to(dtypes.bool_).reshape(mask.shape + (1,) * (input.ndim - dim - mask.ndim))
    return ir.where(spread, value.reshape(()).to(input.dtype), input)


@publish(inplace=True, partial=True)
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """Write or add values at the positions that tensors of indices name."""
    advanced, dim = {}, 0
    for index in indices:
        advanced[dim] = index.to(input.device)
        dim += index.ndim if _is_mask(index) else 1
    if dim > input.ndim or any(index.dtype.is_inexact for index in indices):
        raise IndexError(f"index_put: expected at most {input.ndim} long, int, byte or bool index tensors")
    return _index_put(input, _per_dimension(advanced), values, accumulate)


@method
def __getitem__(self: Tensor, key: Any) -> Tensor:
    shape = self._layout.type.shape
    if type(key) is Tensor and shape and key._layout.device == self._layout.device:
        if key._layout.dtype is dtypes.int64:
            if key._layout.type.shape or is_mapped(key):
                return _index(self, [key])
            key = host_memory.read_number(key)
        elif key._layout.dtype is dtypes.bool_ and key._layout.type.shape == shape[:1]:
            return _index(self, true_positions(key))
    if type(key) is int and shape and -shape[0] <= key < shape[0]:
        return viewing.view(self, "select", FIRST_POSITION, key % shape[0])
    if type(key) is slice and shape:
        result = _sliced(self, 0, key)
    else:
        result, advanced = _split_key(self, key)
        if advanced:
            return _index(result, _per_dimension(advanced))
    return viewing.view(self, "alias", (RESHAPE, (), self._layout.type.shape)) if result is self else result


_put_in_place = writes.in_place(_index_put, "index_put_", partial=True)
_fill_in_place = writes.in_place(_fill_where, "index_put_", partial=True)


@method
def __setitem__(self: Tensor, key: Any, value: Any) -> None:
    shape = self._layout.type.shape
    if type(key) is int and shape and -shape[0] <= key < shape[0]:
        target, advanced = viewing.view(self, "select", FIRST_POSITION, key % shape[0]), None
    else:
        target, advanced = _split_key(self, key)
    layout = target._layout
    if type(value) is not Tensor and isinstance(value, (int, float, complex, np.generic)):
        value = filled((), value, layout.dtype, device=layout.device)
    elif not isinstance(value, Tensor):
        raise TypeError(f"can't assign a {type(value).__name__} to a tensor; wrap it in tensor() first")
    elif value._layout.device != layout.device:
        value = value.to(layout.device)
    if advanced:
        fills = len(advanced) == 1 and value.numel() == 1 and _is_mask(mask := next(iter(advanced.values())))
        # A mask of rows would have a shared table computed whole.
        if fills and (mask.ndim == target.ndim or not host_memory.is_shared(target._cell)):
            _fill_in_place(target, mask, value, next(iter(advanced)))
        else:
            value = value if value.ndim else value.to(layout.dtype)
            _put_in_place(target, _per_dimension(advanced), value, False)
    # `x[i] += y` ends by assigning the view to itself.
    elif value._cell is not target._cell or (value._layout, value._starts) != (layout, target._starts):
        wider = len(value._layout.shape) > len(layout.shape)
        writes.assign(target, _without_leading_ones(value, target.ndim) if wider else value, "setitem")
