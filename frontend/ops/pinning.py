"""Pinned host memory, from which a GPU copies with no staging. It is shared memory that the driver owns."""

from __future__ import annotations

import sys
from typing import Any

import braze
from braze.core.recording import host_memory
from braze.core.recording.registry import method, publish
from braze.core.tensor.layout import dense
from braze.core.tensor.tensors import Tensor, from_node
from braze.runtime.executors import executor_for
from braze.runtime.lazy import stored_node, tensor_type


@publish("pin_memory", function=False)
def pin_memory(self: Tensor) -> Tensor:
    """Return the tensor in pinned memory. With no GPU it stays as it is."""
    if not self.is_cpu:
        raise RuntimeError(f"cannot pin a tensor on {self.device}: only CPU tensors can be pinned")
    if is_pinned(self) or not self.numel() or not braze.cuda.is_available():
        return self
    block = braze.cuda.executor_of(None).memory.uploads.pinned.allocate(self.nbytes)
    strides = braze.empty_like(self).stride()
    return host_memory.import_memory(block.address, self.shape, strides, self.dtype, "cpu", block).copy_(self)


@method
def is_pinned(self: Tensor) -> bool:
    """Say whether the tensor lies in pinned memory."""
    cuda, shared = sys.modules.get("braze.runtime.cuda.executor"), host_memory.shared_memory(self._cell)
    if cuda is None or shared is None or not self.is_cpu:
        return False
    return any(
        executor.memory.uploads.pinned.holds(shared.buffer.address) for executor in cuda.opened.values()
    )


@method
def record_stream(self: Tensor, stream: Any) -> None:
    """A GPU's work is all on one stream, so memory is never reused too soon."""


def sent_directly(tensor: Tensor, device: str) -> Tensor | None:
    """Start copying a pinned tensor to a GPU from where it lies, or return None if it must be staged."""
    layout = tensor._layout
    if not (device.startswith("cuda") and layout.contiguous and layout.numel) or layout.conjugated:
        return None
    if not is_pinned(tensor):
        return None
    executor: Any = executor_for(device)
    type, source = tensor_type(layout.type.shape, layout.dtype, device), host_memory.read(tensor)
    buffer = executor.allocate(type.nbytes)
    executor.memory.uploads.direct(buffer.address, source.ctypes.data, type.nbytes, source)
    return from_node(stored_node(buffer, type), dense(type))
