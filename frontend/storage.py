"""A tensor's storage as an object, and pickling, which keeps the views of one storage together."""

from __future__ import annotations

import copy
import functools
import math
import mmap
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import braze
from braze.core.recording import host_memory, viewing, writes
from braze.core.recording.addresses import address_of
from braze.core.recording.overriding import new_leaf
from braze.core.tensor.devices import device as Device
from braze.core.tensor.layout import dense, memory_order, permuted_layout
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor, alias, rebind
from braze.core.tensor.view_kinds import contiguous_strides
from braze.ir import dtypes


class TypedStorage:
    """All the elements behind a tensor, in the order of memory. It shares them with the tensor."""

    # The elements that a file gave, until something uses them.
    _unplaced: Any = None

    def __init__(self, whole: Tensor) -> None:
        self.whole = whole
        self.dtype: dtypes.dtype = whole.dtype
        self.device = whole.device

    @classmethod
    def of_array(cls, array: Any, device: str) -> TypedStorage:
        """Return a storage that takes its shape from its first tensor, which then need not be a view."""
        storage = cls.__new__(cls)
        storage._unplaced, storage.dtype, storage.device = array, host_memory.dtype_of(array), Device(device)
        return storage

    @functools.cached_property
    def whole(self) -> Tensor:
        array = self._unplaced
        if self.device.type != "cpu" or not array.flags.writeable or not array.size:
            whole = host_memory.from_array(array, self.dtype, str(self.device))
        else:
            whole = (host_memory.import_array if isinstance(array, np.memmap) else host_memory.adopted)(array)
        self._unplaced, _storages[id(whole._cell)] = None, self
        return whole

    def holding(self, dtype: dtypes.dtype) -> TypedStorage:
        """Return the bytes that a file gave as elements of a type. Unless they are in use, in place."""
        if self.dtype is dtype:
            return self
        if self._unplaced is None:
            return TypedStorage(self.whole.view(-1).view(dtype).clone())
        self._unplaced, self.dtype = self._unplaced.reshape(-1).view(dtype.numpy), dtype
        return self

    def to(self, *, device: Any, non_blocking: bool = False) -> TypedStorage:
        moved = self.whole.to(device, non_blocking=non_blocking)
        return self if moved is self.whole else type(self)(moved)

    def cpu(self) -> TypedStorage:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> TypedStorage:
        return self.to(device="cuda" if device is None else device, non_blocking=non_blocking)

    def _flat(self) -> Any:
        return self.whole.view(-1)

    def size(self) -> int:
        return self.whole.numel()

    __len__ = size

    def nbytes(self) -> int:
        return self.whole.numel() * self.whole.dtype.itemsize

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return address_of(self.whole)

    def tolist(self) -> list[Any]:
        return list(self._flat().tolist())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int) -> Any:
        return self._flat()[index].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._flat()[index] = value

    def fill_(self, value: Any) -> TypedStorage:
        self[:] = value
        return self

    def untyped(self) -> UntypedStorage:
        return UntypedStorage(self.whole)

    def __repr__(self) -> str:
        kind = f"{self.__module__}.{type(self).__name__}(dtype={self.dtype}, device={self.device})"
        return "".join(f" {value}\n" for value in self) + f"[{kind} of size {self.size()}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_from_bytes, (braze.serialization.storage_records.as_file(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> TypedStorage:
        return type(self)(self.whole.clone())


class UntypedStorage(TypedStorage):
    """The same memory, as bytes."""

    def __init__(self, whole: Tensor) -> None:
        super().__init__(whole)
        self.dtype = dtypes.uint8

    def _flat(self) -> Any:
        return self.whole.view(-1).view(dtypes.uint8)

    size = __len__ = TypedStorage.nbytes

    @staticmethod
    def from_file(filename: str, shared: bool = False, nbytes: int = 0) -> FileBytes:
        if shared:
            raise NotImplementedError("from_file: shared=True is not supported")
        return FileBytes(np.memmap(filename, np.uint8, "r", shape=nbytes))


class FileBytes:
    """Part of a mapped file, as safetensors reads one: sliced, passed to `asarray`, then given a dtype."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, part: slice) -> FileBytes:
        return FileBytes(self.array[part])

    def untyped(self) -> FileBytes:
        return self

    def view(self, dtype: dtypes.dtype) -> Tensor:
        """Copy the bytes. A tensor that shared them would give up laziness for life."""
        copy = host_memory.from_array(self.array.view(dtype.numpy))
        # The pages that were read would count toward the process's memory for as long as the file is open.
        start = (
            self.array.ctypes.data - np.frombuffer(self.array._mmap, np.uint8).ctypes.data
            if self.array.size
            else 0
        )
        if self.array.nbytes >= mmap.PAGESIZE:
            self.array._mmap.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, self.array.nbytes)
        return copy


@shared_with_torch
def _load_from_bytes(content: bytes) -> Any:
    return braze.serialization.storage_records.from_file(content)


def _storage_from_bytes(data: bytes, shape: Sequence[int], dtype: dtypes.dtype, device: str) -> TypedStorage:
    """The plain pickles of braze 0.1 name this."""
    return TypedStorage(
        host_memory.from_array(np.frombuffer(data, dtype.numpy).reshape(shape), dtype, device)
    )


# One object for each cell while anyone holds it, so that pickle and deepcopy see what is shared.
_storages: weakref.WeakValueDictionary[int, TypedStorage] = weakref.WeakValueDictionary()


def storage_of(tensor: Tensor) -> TypedStorage:
    """Return all the elements behind a tensor, as a storage that shares them."""
    storage = _storages.get(id(tensor._cell))
    if storage is None:
        whole = alias(tensor)
        whole._layout, whole._starts = dense(tensor._layout.root), ()
        storage = _storages[id(tensor._cell)] = TypedStorage(whole)
    return storage


def tensor_on(storage: TypedStorage, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Return a tensor with no history that sees a storage this way, by the plainest view that does."""
    if storage._unplaced is not None and storage._unplaced.size == math.prod(shape):
        outermost_first = sorted(range(len(shape)), key=lambda dim: -strides[dim])
        storage._unplaced = storage._unplaced.reshape([shape[dim] for dim in outermost_first])
    whole, shape, strides = storage.whole, tuple(shape), tuple(strides)
    if shape == whole.shape and strides == whole.stride() and not offset:
        return alias(whole)
    general = viewing.strided_view(whole, shape or (1,), strides or (1,), offset)
    order = memory_order(general._layout)[: len(shape)]
    stored = tuple(shape[dim] for dim in order)
    if not general.numel() or tuple(strides[dim] for dim in order) != contiguous_strides(stored):
        return alias(general)
    if stored == whole.shape:
        result = alias(whole)
        result._layout = permuted_layout(whole._layout, order)
        return result
    part = whole.view(-1).narrow(0, offset, general.numel()).view(stored)
    return alias(part.permute(np.argsort(order).tolist()))


def described(tensor: Tensor) -> tuple[TypedStorage, int, tuple[int, ...], tuple[int, ...]]:
    """Return the arguments of `tensor_on` that give this tensor."""
    if tensor.dtype is not tensor._layout.root.dtype or tensor._layout.conjugated:
        tensor = tensor.detach().clone()
    return storage_of(tensor), tensor.storage_offset(), tuple(tensor.shape), tensor.stride()


def user_state(tensor: Tensor) -> dict[str, Any]:
    """Return the attributes that a program set on a tensor."""
    return {
        name: value
        for name, value in vars(tensor).items()
        if name not in ("_grad", "_idle_edge", "retains_grad")
    }


def saved_state(tensor: Tensor) -> Any:
    """Return what a file keeps of a tensor besides its elements. A subclass may choose that."""
    if type(tensor).__getstate__ is not object.__getstate__:
        return tensor.__getstate__()
    both = object.__getstate__(tensor)
    slots = both[1] if isinstance(both, tuple) else {}
    added = {name: value for name, value in slots.items() if name not in Tensor.__slots__}
    return (user_state(tensor), added) if added else user_state(tensor)


def set_user_state(tensor: Tensor, state: Any) -> Tensor:
    if restore := getattr(type(tensor), "__setstate__", None):
        restore(tensor, state)
        return tensor
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if not all(part is None or isinstance(part, dict) for part in (attributes, slots)):
        raise RuntimeError("a tensor's attributes are not a dictionary")
    vars(tensor).update(attributes or {})
    for name, value in (slots or {}).items():
        setattr(tensor, name, value)
    return tensor


def rebuild(cls: type[Tensor], view: tuple[Any, ...], requires_grad: bool) -> Any:
    return new_leaf(tensor_on(*view), cls, requires_grad)


def _reduce(self: Tensor, protocol: int) -> tuple[Any, ...]:
    function: Any
    arguments: tuple[Any, ...]
    if self._layout.device == "meta":
        function = braze._utils._rebuild_meta_tensor_no_storage
        arguments = (self.dtype, tuple(self.shape), self.stride(), self.requires_grad)
    else:
        function = braze._utils._rebuild_tensor_v2
        arguments = (*described(self.conj() if self.is_conj() else self), self.requires_grad, OrderedDict())
        if self.dtype in dtypes.CARRIERS:
            function, arguments = braze._utils._rebuild_tensor_v3, (*arguments, self.dtype)
        elif self.is_conj():
            arguments += ({"conj": True},)
    if type(self) is Tensor and not user_state(self):
        return function, arguments
    return braze._tensor._rebuild_from_type_v2, (function, type(self), arguments, saved_state(self))


def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Any:
    if not self.is_leaf:
        raise RuntimeError("only leaf tensors can be deep-copied; detach() this one first")
    storage, *geometry = described(self)
    result = memo[id(self)] = rebuild(
        type(self), (copy.deepcopy(storage, memo), *geometry), self.requires_grad
    )
    result._grad = copy.deepcopy(self._grad, memo)
    vars(result).update(copy.deepcopy(user_state(self), memo))
    return result


def _set(
    self: Tensor, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None
) -> Tensor:
    """Point this tensor at other storage."""
    if self.requires_grad:
        writes.check_writable(self, "set_")
    if source is None:
        source = self.new_empty(0)
    elif size is not None or isinstance(source, TypedStorage):
        storage = source if isinstance(source, TypedStorage) else storage_of(source)
        size = (storage.whole.numel(),) if size is None else size
        source = tensor_on(storage, storage_offset, size, stride or contiguous_strides(size))
    if source.dtype is not self.dtype:
        raise RuntimeError(f"set_: a tensor of {self.dtype} cannot take storage of {source.dtype}")
    rebind(self, source)
    return self


def _is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Say whether two tensors see one storage in the same way."""
    return described(self) == described(tensor)


def _untyped_storage(self: Tensor) -> UntypedStorage:
    """Return all the bytes behind a tensor, as a storage that shares them."""
    return storage_of(self).untyped()


shared_with_torch(Tensor)

METHODS = {
    "__deepcopy__": _deepcopy,
    "__reduce_ex__": _reduce,
    "data_ptr": address_of,
    "is_set_to": _is_set_to,
    "set_": _set,
    "storage": storage_of,
    "untyped_storage": _untyped_storage,
}
