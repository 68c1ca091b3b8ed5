"""Changing a tensor's dtype or device, copying it, and reading it into Python."""

from __future__ import annotations

from typing import Any

from braze import sharing
from braze.aliasing import assign
from braze.autograd.function import Function
from braze.composite import composite
from braze.devices import device as Device
from braze.devices import device_name
from braze.ir import Value, dtypes
from braze.registry import functions, method, publish
from braze.runtime import realize as runtime
from braze.tensors import Tensor


@composite(name="to_copy", keeps_layout=True)
def cast(input: Value, dtype: dtypes.dtype) -> Value:
    return input.to(dtype)


@publish()
@composite(keeps_layout=True)
def clone(input: Value) -> Value:
    return input


@composite(name="clone")
def row_major_copy(input: Value) -> Value:
    return input


@method
def contiguous(self: Tensor) -> Any:
    return self if self._layout.contiguous else row_major_copy(self)


@method
def is_contiguous(self: Tensor) -> bool:
    return self._layout.contiguous


class ToCopy(Function):
    """A copy between devices. It runs at once, since a plan belongs to one device."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, device: str) -> Tensor:
        ctx.source = tensor._layout.device
        return sharing.from_array(sharing.read(tensor), device=device)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0].to(ctx.source), None


@method
def to(self: Tensor, *arguments: Any, device: Any = None, dtype: Any = None, copy: bool = False) -> Any:
    for argument in arguments:
        if isinstance(argument, Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, dtypes.dtype):
            dtype = argument
        elif isinstance(argument, (str, int, Device)):
            device = argument
        elif argument is not None:
            raise TypeError(f"to: expected a dtype, a device or a tensor, not {type(argument).__name__}")
    result = self if dtype is None or dtype is self.dtype else cast(self, dtype)
    if (name := device_name(device, self._layout.device)) != self._layout.device:
        result = ToCopy.apply(result, name)
    return clone(self) if copy and result is self else result


@method
def copy_(self: Tensor, src: Tensor) -> Tensor:
    assign(self, src.to(self._layout.device) if src._layout.device != self._layout.device else src)
    return self


@method
def item(self: Tensor) -> Any:
    if self._layout.numel != 1:
        raise RuntimeError(f"a Tensor with {self._layout.numel} elements cannot be converted to Scalar")
    return sharing.read(self).item()


@method
def tolist(self: Tensor) -> Any:
    return sharing.read(self).tolist()


@method
def numpy(self: Tensor, *, force: bool = False) -> Any:
    if force:
        return self.detach().to("cpu").numpy()
    if self.requires_grad:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if self._layout.device != "cpu":
        raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
    if self.dtype is dtypes.bfloat16:
        raise TypeError("NumPy has no bfloat16; convert with float() first")
    return sharing.export_array(self)


def realize(*tensors: Tensor) -> None:
    """Compute these tensors now."""
    nodes = []
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"realize: expected tensors, not {type(tensor).__name__}")
        node = tensor._cell.node
        if node is not None and node.buffer is None:
            nodes.append(node)
    if nodes:
        runtime.realize(nodes)


def _realize_method(self: Tensor) -> Tensor:
    realize(self)
    return self


functions["realize"] = realize
setattr(Tensor, "realize", _realize_method)  # noqa: B010
