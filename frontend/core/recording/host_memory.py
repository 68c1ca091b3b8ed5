"""Tensors and host memory: reading values, and sharing memory with NumPy.

While memory is shared its cell has no node: a write runs at once and in place, and a read copies the
part it needs or runs at once. When the last exported array dies, the cell is private again.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from braze.core.recording.calls import Call
from braze.core.tensor.layout import Layout, checked_type, dense, dense_layout, permuted_layout, strided
from braze.core.tensor.levels import unwrapped, wrapping
from braze.core.tensor.tensors import Cell, Tensor, from_node
from braze.ir import dtypes
from braze.runtime import completion, memory
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node, TensorType, stored_node
from braze.runtime.liveness import is_only_holder
from braze.runtime.realize import lock, note_stored, realize, realize_if_cheap, record, record_array

# A read of shared memory up to this size is always copied, since running it at once costs more.
SNAPSHOT_BYTES = 256 << 10
# A small part of pending storage past this size is computed on its own when read.
PARTIAL_READ_BYTES = 4 << 20
GPU_ALIGNMENT = 16
FEW_INDEX_BYTES = 128
_UNPACKERS = {x: struct.Struct(x.numpy.char).unpack_from for x in dtypes.ALL if x is not dtypes.bfloat16}


@dataclass(slots=True)
class SharedMemory:
    buffer: memory.Buffer
    type: TensorType
    # What keeps exported views of the memory valid. Imported memory has none, and stays shared.
    export: ref[Any] | None
    writable: bool = True
    raw_addresses: int = 0  # How many were handed out that other code may still use.


def shared_memory(cell: Cell) -> SharedMemory | None:
    """Return a cell's memory if it is still shared. Another thread may end or begin that at any moment."""
    if cell.node is not None:
        return None
    if (shared := getattr(cell, "shared", None)) is not None and shared.export is None:
        return shared  # type: ignore[no-any-return]
    with lock:
        if wrapping(cell) is not None or cell.node is not None:
            return None
        shared = cell.shared
        if shared.export is None or shared.raw_addresses or shared.export() is not None:
            return shared  # type: ignore[no-any-return]
        shared.buffer.facts = None
        cell.node = stored_node(shared.buffer, shared.type)
        del cell.shared
        return None


def is_shared(cell: Cell) -> bool:
    return shared_memory(cell) is not None


def from_array(array: Any, dtype: dtypes.dtype | None = None, device: str = "cpu") -> Tensor:
    """Return a tensor that holds a copy of a NumPy array, converted to `dtype` if one is given."""
    layout = dense_layout(array.shape, dtype or dtype_of(array), device)
    return from_node(record_array(array, layout.type), layout)


def uninitialized(layout: Layout) -> Tensor:
    """Return a tensor of a dense layout in host memory, for the caller to fill."""
    type = layout.type
    note_stored(type.nbytes)
    return from_node(stored_node(memory.allocate(type.nbytes), type), layout)


def blank_bytes(size: int) -> NDArray[np.uint8]:
    """Return memory to fill and then pass to `adopted`."""
    buffer = memory.allocate(size)
    return np.asarray(memory.ArrayOwner(buffer.address, size, buffer))


def adopted(array: NDArray[Any]) -> Tensor:
    """Return a tensor that takes over a contiguous array, which nothing else may use."""
    layout = dense_layout(array.shape, dtype_of(array), "cpu")
    return from_node(stored_node(memory.borrow(array.ctypes.data, array.nbytes, array), layout.type), layout)


def dtype_of(array: Any) -> dtypes.dtype:
    dtype = dtypes.from_numpy(array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else array.dtype)
    if dtype is None:
        raise TypeError(f"can't convert an array of type {array.dtype}: braze has no such dtype")
    return dtype


def _view(buffer: memory.Buffer, tensor: Tensor) -> NDArray[Any]:
    layout = tensor._layout
    if not layout.steps or not layout.numel:
        return buffer.array(layout.dtype.numpy, layout.shape)
    width = layout.dtype.itemsize
    strides = [stride * width for stride in layout.strides]
    return buffer.array(layout.dtype.numpy, layout.shape, layout.offset(tensor._starts) * width, strides)


def read(tensor: Tensor) -> NDArray[Any]:
    """Compute a tensor and return its elements, to be used at once: the memory may soon be reused."""
    node, layout = tensor._cell.node, tensor._layout
    if layout.device != "cpu" or layout.conjugated:
        return _downloaded(dense_node(tensor), layout.type)
    if node is None:
        shared = shared_memory(tensor._cell)
        return read(unwrapped(tensor)) if shared is None else _view(shared.buffer, tensor)
    if node.buffer is None:
        if layout.root.nbytes > max(PARTIAL_READ_BYTES, 4 * layout.type.nbytes):
            part = from_node(dense_node(tensor), dense(layout.type))
            return read(part).copy()
        realize([node])
    return _view(node.buffer, tensor)


def _downloaded(node: Node, type: TensorType) -> NDArray[Any]:
    while True:  # Another thread may notice a failed check meanwhile, and take the value back.
        recalls = completion.recalls
        realize([node])
        if (buffer := node.buffer) is not None:
            array = executor_for(type.device).download(buffer, type)
            if recalls == completion.recalls:
                return array


def read_number(tensor: Tensor) -> Any:
    """Return the only element of a tensor, as `read(tensor).item()` does, but in a fraction of the time."""
    node, layout = tensor._cell.node, tensor._layout
    unpack = _UNPACKERS.get(layout.dtype)
    if node is None or unpack is None or layout.device != "cpu" or layout.conjugated:
        return read(tensor).item()
    if node.buffer is None:
        if layout.root.nbytes > PARTIAL_READ_BYTES:
            return read(tensor).item()
        realize((node,))
    offset = 0
    if tensor._starts:
        offset = sum(map(mul, tensor._starts, layout.start_strides)) * layout.dtype.itemsize
    return unpack(node.buffer.block[1], offset)[0]


def leading(vector: Tensor, count: int) -> Tensor:
    """Return the first elements of a computed vector that nothing else uses, in the same buffer."""
    layout = dense_layout((count,), vector._layout.dtype, vector._layout.device)
    return from_node(stored_node(vector._cell.node.buffer, layout.type), layout)


def dense_node(tensor: Tensor) -> Node:
    """Return a node of the tensor's elements in row-major order."""
    layout = tensor._layout
    node: Node | None = tensor._cell.node
    if node is None:
        return dense_node(private_copy(tensor))
    if not layout.steps:
        return node
    if "dense" not in layout.views:
        layout.views["dense"] = Call("contiguous", "contiguous", lambda values, *_: list(values), [layout])
    return record(layout.views["dense"], (node,), tensor._starts)


def private_copy(tensor: Tensor) -> Tensor:
    """Copy the elements of a tensor in shared memory, keeping the order of its dimensions."""
    tensor = unwrapped(tensor)
    if tensor._cell.node is not None:
        return borrowed(tensor)
    layout = tensor._layout
    if layout.device != "cpu" or layout.conjugated:
        node = record(layout.type.copy, (dense_node(borrowed(tensor)),), ())
        realize([node])
        return from_node(node, dense(layout.type))
    whole = layout.root.nbytes == layout.type.nbytes and not layout.overlaps
    if whole and layout.root.nbytes <= SNAPSHOT_BYTES and (shared := shared_memory(tensor._cell)):
        # It sees all of its storage, so a copy of that serves, under the same layout.
        copy = uninitialized(dense(layout.root))
        ctypes.memmove(copy._cell.node.buffer.address, shared.buffer.address, layout.root.nbytes)
        copy._layout, copy._starts = layout, tensor._starts
        return copy
    if layout.contiguous or layout.overlaps:
        return from_array(read(tensor))
    order = tuple(np.argsort([-stride for stride in layout.strides], kind="stable").tolist())
    copy = from_array(read(tensor).transpose(order))
    copy._layout = permuted_layout(copy._layout, order)
    return copy


def borrowed(tensor: Tensor) -> Tensor:
    """Return a stand-in that reads a tensor's memory where it lies. Realize what uses it at once."""
    while (node := (tensor := unwrapped(tensor))._cell.node) is None:
        if (shared := shared_memory(tensor._cell)) is not None:
            node = stored_node(memory.second_handle(shared.buffer), shared.type)
            node.signature = shared.type.borrowed
            break
    stand_in = from_node(node, tensor._layout)
    stand_in._starts = tensor._starts
    return stand_in


def write_shared(tensor: Tensor, node: Node) -> None:
    """Write a node of the tensor's own type into its shared memory, now."""
    realize([node])
    assert node.buffer is not None
    layout = tensor._layout
    np.copyto(read(tensor), node.buffer.array(layout.dtype.numpy, layout.shape))


def replace_shared(shared: SharedMemory, node: Node) -> None:
    """Copy a new value over the whole of some shared memory, now."""
    realize([node])
    assert node.buffer is not None
    executor = executor_for(shared.type.device)
    executor.confirm()
    executor.copy(shared.buffer, node.buffer, shared.type.nbytes)
    executor.synchronize()


def _share(cell: Cell, type: TensorType) -> SharedMemory:
    """Take a cell's buffer out of the compiler's hands. Other users of its value get a copy."""
    while cell.node.buffer is None:
        realize([cell.node])
    if type.device != "cpu":
        executor_for(type.device).confirm()
    shared = SharedMemory(cell.node.buffer, type, None)
    # A thread that takes the node just now must not get to overwrite the buffer.
    cell.node.signature = type.borrowed
    if not is_only_holder(cell):
        copy = record(type.copy, (cell.node,), ())
        realize([copy])
        cell.node.buffer, cell.node.signature = copy.buffer, type.stored
    return shared


def export(tensor: Tensor) -> tuple[SharedMemory, Any]:
    """Share a tensor's storage. Return its memory, and an object whose life keeps it shared and valid."""
    tensor = unwrapped(tensor)
    cell, root = tensor._cell, tensor._layout.root
    if root.device == "meta":
        raise RuntimeError("a tensor on the meta device has no memory to share")
    if tensor._layout.conjugated:
        flag = "conj" if tensor.dtype.is_complex else "neg"
        raise RuntimeError(
            f"Can't share the memory of a Tensor that has its {flag} bit set. Use resolve_{flag}()."
        )
    with lock:
        shared = shared_memory(cell)
        imported = shared is not None and shared.export is None
        shared = shared or _share(cell, root)
        owner = shared.export and shared.export()
        if owner is None:
            owner = memory.ArrayOwner(shared.buffer.address, root.nbytes, shared.buffer, shared.writable)
            shared.export = None if imported else ref(owner)
        cell.shared, cell.node = shared, None
        return shared, owner


def export_array(tensor: Tensor) -> NDArray[Any]:
    """Return an array that shares a tensor's memory. One over a GPU's memory must not be read."""
    shared, owner = export(tensor := unwrapped(tensor))
    exported = memory.Buffer()
    exported.block = (shared.buffer.address, np.asarray(owner))
    return _view(exported, tensor)


def import_memory(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: dtypes.dtype,
    device: str,
    owner: object,
    writable: bool = True,
) -> Tensor:
    """Return a tensor over memory that `owner` keeps valid. Strides count elements and are not negative."""
    layout = dense(checked_type(shape, dtype, device))
    # GPU kernels count on storage that is aligned, so it is taken to begin a little earlier if need be.
    offset = 0 if device == "cpu" else address % GPU_ALIGNMENT // dtype.itemsize
    if offset or (layout.numel and tuple(strides) != layout.strides):
        span = offset + 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides))
        layout = strided(checked_type((span,), dtype, device), shape, strides)
    tensor = from_node(None, layout)
    tensor._starts = (offset,) if layout.steps else ()
    buffer = memory.borrow(address - offset * dtype.itemsize, layout.root.nbytes, owner)
    tensor._cell.shared = SharedMemory(buffer, layout.root, None, writable)
    return tensor


def element_strides(shape: Sequence[int], byte_strides: Sequence[int], dtype: dtypes.dtype) -> list[int]:
    strides = [0 if extent == 1 and stride < 0 else stride for extent, stride in zip(shape, byte_strides)]
    if any(stride < 0 or stride % dtype.itemsize for stride in strides):
        raise ValueError(
            f"the array's strides {tuple(byte_strides)} are negative or not a multiple of its element size, "
            "which tensors do not support; copy it with array.copy()"
        )
    return [stride // dtype.itemsize for stride in strides]


def import_array(array: NDArray[Any], device: str = "cpu") -> Tensor:
    """Return a tensor that shares an array's memory, which lies on `device`."""
    dtype, flags = dtype_of(array), array.flags
    if flags.c_contiguous and flags.writeable and type(array) is np.ndarray and device == "cpu":
        layout = dense_layout(array.shape, dtype, device)
        if array.dtype is dtype.numpy and min(array.shape, default=0) > 1 and dtype.in_numpy:
            tensor, buffer = from_node(None, layout), memory.Buffer()
            buffer.address, buffer.facts = memory.address_of(array), None
            buffer.block = (buffer.address, array.view())  # A view's shape is its own.
            tensor._cell.shared = SharedMemory(buffer, layout.type, None)
            return tensor
    if not array.dtype.isnative:
        raise ValueError("the array's byte order is not native; convert it with astype()")
    strides = element_strides(array.shape, array.strides, dtype)
    if not array.size:
        return from_array(array, device=device)
    return import_memory(array.ctypes.data, array.shape, strides, dtype, device, array, array.flags.writeable)


def check_indices(call: Call, tensors: Sequence[Tensor]) -> None:
    """Raise now for bad indices that are in host memory, or cheap to bring there. Kernels find the rest."""
    for (position, exempt, complaint), (low, high, size) in call.index_checks:
        tensor = tensors[position]
        node, layout = tensor._cell.node, tensor._layout
        root = layout.root
        if root.device != "cpu" or not layout.numel or (node.buffer is None and not realize_if_cheap(node)):
            continue
        buffer = node.buffer
        # Batches are usually slices of one array of labels, whose extremes then answer for all of them.
        extremes = buffer.facts and buffer.facts.get("extremes")
        if not extremes and root.nbytes <= SNAPSHOT_BYTES + 64 * layout.type.nbytes:
            extremes = buffer.remember("extremes", _extremes(buffer, root))
        if not extremes or extremes[0] < low or extremes[1] >= high:
            indices = _view(buffer, tensor).astype(np.int64, copy=False)
            bad = indices[((indices < low) | (indices >= high)) & (indices != exempt)]
            if bad.size:
                raise complaint.error(f"{call.name}: {complaint.about(bad[0], size)}")


def _extremes(buffer: memory.Buffer, type: TensorType) -> tuple[int, int]:
    if type.nbytes <= FEW_INDEX_BYTES:  # NumPy takes microseconds to start a reduction.
        values = struct.unpack_from(
            f"{type.nbytes // type.dtype.itemsize}{type.dtype.numpy.char}", buffer.block[1]
        )
        return min(values), max(values)
    whole = buffer.array(type.dtype.numpy, (type.nbytes // type.dtype.itemsize,))
    return whole.item(whole.argmin()), whole.item(whole.argmax())
