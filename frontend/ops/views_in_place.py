"""Changing how an existing tensor sees its storage."""

from __future__ import annotations

import math
from typing import Any

from braze.core.recording import writes
from braze.core.recording.applying import edge_of
from braze.core.recording.registry import attach, described, method, publish
from braze.core.tensor import constants
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor, alias, rebind
from braze.core.tensor.view_kinds import contiguous_strides
from braze.ops.factory_arguments import shape_from
from braze.storage import METHODS, storage_of, tensor_on

attach(**METHODS)


def _define(name: str) -> None:
    def change(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
        before, edge = alias(self), edge_of(self)
        if edge is not None and modes.grad_enabled:
            writes.check_writable(self, f"{name}_")
            before._edge = edge
        after = getattr(before, name)(*arguments, **options)
        self._layout, self._starts = after._layout, after._starts
        if before._edge is not None:
            self._edge = edge_of(after)
        self._counter.version += 1
        return self

    attach(**{f"{name}_": described(f"The in-place form of `{name}`.")(change)})


for _name in ("as_strided", "squeeze", "swapaxes", "swapdims", "t", "transpose", "unsqueeze"):
    _define(_name)


@method
def resize_(self: Tensor, *sizes: Any, size: Any = None, memory_format: Any = None) -> Tensor:
    """Keep the storage if it is large enough. Otherwise copy it to new storage, unseen by other views."""
    shape = shape_from(sizes, {} if size is None else {"size": size})
    if memory_format not in (None, constants.contiguous_format):
        raise NotImplementedError(f"resize_: {memory_format} is not supported")
    if shape == self.shape and (memory_format is None or self._layout.contiguous):
        return self
    if self.requires_grad:
        raise RuntimeError("cannot resize variables that require grad")
    storage, offset = storage_of(self), self.storage_offset()
    available = storage.size() - offset
    if math.prod(shape) <= available:
        resized = tensor_on(storage, offset, shape, contiguous_strides(shape))
        self._layout, self._starts = resized._layout, resized._starts
    else:
        grown = self.new_empty(shape)
        if available > 0:
            grown.view(-1)[:available] = storage.whole.view(-1)[offset:]
        rebind(self, grown)
    return self


@publish("resize_as_")
def resize_as_(self: Tensor, the_template: Tensor, *, memory_format: Any = None) -> Tensor:
    """Resize to another tensor's shape."""
    return resize_(self, the_template.shape, memory_format=memory_format)
