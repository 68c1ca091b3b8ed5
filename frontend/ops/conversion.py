"""Changing a tensor's dtype, device or memory format, and copying it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze import ir
from braze.autograd.function import Function
from braze.core.recording import host_memory
from braze.core.recording.composite import composite
from braze.core.recording.registry import attach, described, method, publish
from braze.core.recording.result_strides import channels_last
from braze.core.recording.writes import assign
from braze.core.tensor import constants
from braze.core.tensor.devices import device as Device
from braze.core.tensor.devices import device_name
from braze.core.tensor.levels import note_birth
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ops.pinning import sent_directly


@composite(name="to_copy", keeps_layout=True)
def cast(input: Value, dtype: dtypes.dtype) -> Value:
    return ir.coerce(input, dtype)


@composite(name="clone", keeps_layout=True)
def _copy(input: Value) -> Value:
    return input


@composite(name="clone")
def row_major_copy(input: Value) -> Value:
    return input


def _as_given(layouts: Any, shape: Any, *, order: tuple[int, ...]) -> tuple[int, ...]:
    return order


@composite(name="clone", keeps_layout=_as_given)
def _copy_in_order(input: Value, order: tuple[int, ...]) -> Value:
    return input


@publish()
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """Copy a tensor, keeping its history."""
    if memory_format is None or memory_format is constants.preserve_format:
        result = _copy(input)
    elif memory_format is constants.contiguous_format:
        result = row_major_copy(input)
    else:
        result = _copy_in_order(input, order=constants.dimension_order(memory_format, input.ndim))
    if modes.levels:
        note_birth(result)
    return result


@method
def is_contiguous(self: Tensor, memory_format: Any = constants.contiguous_format) -> bool:
    """Say whether the elements lie in a memory format's order, with no gaps."""
    if memory_format is constants.contiguous_format or memory_format is constants.preserve_format:
        return self._layout.contiguous
    if self.ndim != (4 if memory_format is constants.channels_last else 5):
        return False
    expected = 1
    for dim in reversed(constants.dimension_order(memory_format, self.ndim)):
        if self.shape[dim] != 1 and self.stride(dim) != expected:
            return False
        expected *= self.shape[dim]
    return True


@method
def contiguous(self: Tensor, memory_format: Any = constants.contiguous_format) -> Tensor:
    """Return the tensor if it lies in a memory format's order, or else a copy that does."""
    if memory_format is constants.contiguous_format:
        return self if self._layout.contiguous else row_major_copy(self)
    return self if is_contiguous(self, memory_format) else clone(self, memory_format=memory_format)


class ToCopy(Function):
    """A copy between devices. It runs at once, since a plan belongs to one device."""

    @staticmethod
    def forward(tensor: Tensor, device: str, non_blocking: bool) -> Tensor:
        if non_blocking and (sent := sent_directly(tensor, device)) is not None:
            return sent
        return host_memory.from_array(host_memory.read(tensor), device=device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str, bool], output: Tensor) -> None:
        ctx.source, ctx.target = inputs[0]._layout.device, inputs[1]

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return tangent.to(ctx.target)

    @staticmethod
    def vmap(info: Any, dims: Any, tensor: Tensor, device: str, non_blocking: bool) -> tuple[Tensor, int]:
        return tensor.to(device), 0

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0].to(ctx.source), None, None


@method
def to(
    self: Tensor,
    *arguments: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Convert to a device, a dtype or those of another tensor. It copies only if it must."""
    flags = 0
    for argument in arguments:
        if isinstance(argument, (dtypes.dtype, constants.unsupported_dtype, type)):
            dtype = argument
        elif isinstance(argument, Tensor):
            device, dtype = argument._layout.device, argument.dtype
        elif isinstance(argument, bool):
            # The first flag is `non_blocking`, and the second is `copy`.
            non_blocking, copy = (non_blocking, argument) if flags else (argument, copy)
            flags += 1
        elif isinstance(argument, (str, int, Device)):
            device = argument
        elif argument is not None:
            raise TypeError(f"to: expected a dtype, a device or a tensor, not {type(argument).__name__}")
    layout = self._layout
    result = self
    if dtype is not None and (dtype := constants.checked_dtype(dtype, layout.dtype)) is not layout.dtype:
        result = cast(self, dtype)
    if device is not None and device != layout.device and (name := device_name(device)) != layout.device:
        result = ToCopy.apply(result, name, non_blocking)
    if memory_format is not None and memory_format is not constants.preserve_format:
        result = contiguous(result, memory_format)
        # With a dimension of size 1 a tensor may fit both formats, and then its strides must say which.
        own = result._layout
        if memory_format is not constants.contiguous_format and not channels_last([own], own.shape):
            result = clone(result, memory_format=memory_format)
    return _copy(self) if copy and result is self else result


def _converter(dtype: dtypes.dtype) -> Callable[..., Any]:
    def convert(self: Tensor, memory_format: Any = None) -> Tensor:
        if memory_format is not None:
            return to(self, dtype, memory_format=memory_format)
        return self if self._layout.dtype is dtype else cast(self, dtype)

    return convert


# What the conversion methods and the legacy tensor types call each dtype.
LEGACY_NAMES = dict(
    zip(dtypes.ALL, ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double"))
)
for _dtype, _name in LEGACY_NAMES.items():
    attach(**{_name.lower(): described(f"Convert to {_dtype.name}.")(_converter(_dtype))})
for _dtype, _name in ((dtypes.complex64, "Float"), (dtypes.complex128, "Double")):
    LEGACY_NAMES[_dtype] = f"Complex{_name}"
    attach(**{f"c{_name.lower()}": described(f"Convert to {_dtype.name}.")(_converter(_dtype))})


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """Convert to another tensor's dtype and device."""
    if not isinstance(other, Tensor):
        raise TypeError(f"type_as: expected a tensor, not {type(other).__name__}")
    return to(self, other)


@method
def cpu(self: Tensor, memory_format: Any = None) -> Tensor:
    """Return the tensor in host memory."""
    return to(self, device="cpu", memory_format=memory_format)


@method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Tensor:
    """Return the tensor on a GPU."""
    if device is None:
        device = self._layout.device if self.is_cuda else "cuda"
    if Device(device).type != "cuda":
        raise RuntimeError(f"cuda: invalid device {device}, must be a cuda device")
    return to(self, device=device, non_blocking=non_blocking, memory_format=memory_format)


@method
def copy_(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Write another tensor's elements into this one, broadcast and cast."""
    if not isinstance(src, Tensor):
        if not isinstance(src, (int, float, complex)):
            raise TypeError(f"copy_: expected a tensor, not {type(src).__name__}")
        self.fill_(src)
    else:
        device = self._layout.device
        assign(self, src if src._layout.device == device else src.to(device, non_blocking=non_blocking))
    return self
