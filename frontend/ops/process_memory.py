"""Storage that several processes see: a mapped file, which `fork` inherits and `multiprocessing` sends."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import method
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.runtime.memory import allocating
from braze.storage import TypedStorage, described, rebuild, storage_of


class _Mapping(mmap.mmap):
    descriptor: int


# By address. The storage that lies in a mapping keeps it alive.
_mappings: weakref.WeakValueDictionary[int, _Mapping] = weakref.WeakValueDictionary()


def _mapped(descriptor: int, shape: tuple[int, ...], dtype: dtypes.dtype) -> Tensor:
    """Return a tensor over the whole of a file, which is closed with it."""
    from multiprocessing.reduction import ForkingPickler

    from braze.nn.parameter import Parameter

    for kind in (Tensor, Parameter):
        ForkingPickler.register(kind, _reduce)
    mapping = _Mapping(descriptor, 0)
    mapping.descriptor = descriptor
    weakref.finalize(mapping, os.close, descriptor)
    array = np.frombuffer(mapping, dtype.numpy).reshape(shape)
    _mappings[array.ctypes.data] = mapping
    return host_memory.import_array(array)


def _mapping_of(tensor: Tensor) -> _Mapping | None:
    shared = host_memory.shared_memory(tensor._cell)
    return None if shared is None else _mappings.get(shared.buffer.address)


def _received(kind: type[Tensor], file: Any, root: Any, geometry: Any, requires_grad: bool) -> Any:
    return rebuild(kind, (TypedStorage(_mapped(file.detach(), *root)), *geometry), requires_grad)


def _reduce(tensor: Tensor) -> Any:
    from multiprocessing.reduction import DupFd

    mapping, root = _mapping_of(tensor), tensor._layout.root
    if mapping is None or tensor.dtype is not root.dtype:
        return tensor.__reduce_ex__(2)
    whole = (tuple(root.shape), root.dtype)
    return _received, (
        type(tensor),
        DupFd(mapping.descriptor),
        whole,
        described(tensor)[1:],
        tensor.requires_grad,
    )


@method
def is_shared(self: Tensor) -> bool:
    """Say whether other processes can see the tensor's memory."""
    return self.is_cuda or _mapping_of(self) is not None


@method
@allocating
def share_memory_(self: Tensor) -> Tensor:
    """Move the storage, with every view of it, to where other processes can see writes to it."""
    import tempfile

    root = self._layout.root
    if root.device != "cpu" or not root.nbytes or is_shared(self):
        return self
    # In memory where the system offers that, so that writes never reach a disk.
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        file.write(host_memory.read(storage_of(self).whole).tobytes())
        file.flush()
        moved = _mapped(os.dup(file.fileno()), tuple(root.shape), root.dtype)
    self._cell.shared, self._cell.node = moved._cell.shared, None
    return self
