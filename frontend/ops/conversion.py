"""Changing a tensor's dtype or device, copying it, and reading it into Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze import aliasing, formats, ir, sharing
from braze.aliasing import assign
from braze.autograd.function import Function
from braze.composite import composite
from braze.devices import device as Device
from braze.devices import device_name
from braze.ir import Value, dtypes
from braze.layout import PERMUTE, Layout
from braze.registry import functions, method, publish
from braze.runtime import realize as runtime
from braze.tensors import Tensor


@composite(name="to_copy", keeps_layout=True)
def cast(input: Value, dtype: dtypes.dtype) -> Value:
    return input.to(dtype)


@composite(name="clone", keeps_layout=True)
def _copy(input: Value) -> Value:
    return input


@composite(name="clone")
def row_major_copy(input: Value) -> Value:
    return input


def memory_order(layout: Layout) -> tuple[int, ...]:
    """Return a layout's dimensions from the outermost in memory to the innermost."""
    dims = range(len(layout.shape))
    if layout.contiguous or layout.overlaps:
        return tuple(dims)
    movable = [dim for dim in dims if layout.shape[dim] != 1]
    moved = dict(zip(movable, sorted(movable, key=lambda dim: -layout.strides[dim])))
    return tuple(moved.get(dim, dim) for dim in dims)


def permuted_layout(whole: Layout, order: tuple[int, ...]) -> Layout:
    """Return the layout of a tensor whose storage, `whole`, holds its dimensions in `order`."""
    if order == tuple(range(len(order))):
        return whole
    if order not in whole.views:
        whole.views[order] = whole.stepped((PERMUTE, ir.inverse_order(order), ()))
    layout: Layout = whole.views[order]
    return layout


@publish()
def clone(input: Tensor, *, memory_format: Any = None) -> Any:
    if memory_format is None or memory_format is formats.preserve_format:
        return _copy(input)
    order = formats.dimension_order(memory_format, input.ndim)
    if memory_format is formats.contiguous_format:
        return row_major_copy(input)
    stored = row_major_copy(aliasing.view(input, "permute", (PERMUTE, order, ())))
    return _copy(aliasing.view(stored, "permute", (PERMUTE, ir.inverse_order(order), ())))


@method
def is_contiguous(self: Tensor, memory_format: Any = formats.contiguous_format) -> bool:
    if memory_format is formats.contiguous_format or memory_format is formats.preserve_format:
        return self._layout.contiguous
    if self.ndim != (4 if memory_format is formats.channels_last else 5):
        return False
    expected = 1
    for dim in reversed(formats.dimension_order(memory_format, self.ndim)):
        if self.shape[dim] != 1 and self.stride(dim) != expected:
            return False
        expected *= self.shape[dim]
    return True


@method
def contiguous(self: Tensor, memory_format: Any = formats.contiguous_format) -> Any:
    if memory_format is formats.contiguous_format:
        return self if self._layout.contiguous else row_major_copy(self)
    return self if is_contiguous(self, memory_format) else clone(self, memory_format=memory_format)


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
def to(
    self: Tensor,
    *arguments: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Any:
    flags = 0
    for argument in arguments:
        if isinstance(argument, (dtypes.dtype, formats.unsupported_dtype, type)):
            dtype = argument
        elif isinstance(argument, Tensor):
            device, dtype = argument._layout.device, argument.dtype
        elif isinstance(argument, bool):
            copy, flags = argument if flags else copy, flags + 1
        elif isinstance(argument, (str, int, Device)):
            device = argument
        elif argument is not None:
            raise TypeError(f"to: expected a dtype, a device or a tensor, not {type(argument).__name__}")
    layout = self._layout
    result = self
    if dtype is not None and (dtype := formats.checked_dtype(dtype, layout.dtype)) is not layout.dtype:
        result = cast(self, dtype)
    if device is not None and device != layout.device and (name := device_name(device)) != layout.device:
        result = ToCopy.apply(result, name)
    if memory_format is not None and memory_format is not formats.preserve_format:
        result = contiguous(result, memory_format)
    return _copy(self) if copy and result is self else result


def _converter(dtype: dtypes.dtype) -> Callable[..., Any]:
    def convert(self: Tensor, memory_format: Any = None) -> Any:
        if memory_format is not None:
            return to(self, dtype, memory_format=memory_format)
        return self if self._layout.dtype is dtype else cast(self, dtype)

    return convert


# What the conversion methods and the legacy tensor types call each dtype.
LEGACY_NAMES = dict(
    zip(dtypes.ALL, ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double"))
)
for _dtype, _name in LEGACY_NAMES.items():
    setattr(Tensor, _name.lower(), _converter(_dtype))


@method
def type_as(self: Tensor, other: Tensor) -> Any:
    if not isinstance(other, Tensor):
        raise TypeError(f"type_as: expected a tensor, not {type(other).__name__}")
    return to(self, other)


@method
def cpu(self: Tensor, memory_format: Any = None) -> Any:
    return to(self, device="cpu", memory_format=memory_format)


@method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Any:
    if device is None:
        device = self._layout.device if self.is_cuda else "cuda"
    if Device(device).type != "cuda":
        raise RuntimeError(f"cuda: invalid device {device}, must be a cuda device")
    return to(self, device=device, memory_format=memory_format)


@method
def copy_(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(src, Tensor):
        if not isinstance(src, (int, float)):
            raise TypeError(f"copy_: expected a tensor, not {type(src).__name__}")
        self.fill_(src)
    else:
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


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    array = numpy(self)
    return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return sharing.from_array(array, dtypes.uint8 if array.dtype == bool else None)


def _only_element(tensor: Tensor) -> Any:
    if tensor._layout.numel != 1:
        raise ValueError(
            f"only one element tensors can be converted to Python scalars, not shape {list(tensor.shape)}"
        )
    return sharing.read(tensor).item()


@method
def __float__(self: Tensor) -> float:
    return float(_only_element(self))


@method
def __int__(self: Tensor) -> int:
    return int(_only_element(self))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self))


@method
def __index__(self: Tensor) -> int:
    if self._layout.numel != 1 or self._layout.dtype.is_floating_point:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(sharing.read(self).item())


@publish("is_nonzero")
@method
def __bool__(self: Tensor) -> bool:
    if self._layout.numel != 1:
        amount = "more than one value" if self._layout.numel else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(sharing.read(self).item())


@method
def __format__(self: Tensor, specification: str) -> str:
    return object.__format__(self, specification) if self.ndim else format(item(self), specification)


@method
def __contains__(self: Tensor, element: Any) -> bool:
    if not isinstance(element, (Tensor, int, float)):
        raise RuntimeError(f"'in' looks for a tensor or a number, not a {type(element).__name__}")
    return bool((self == element).any())


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by what a Python function makes of it."""
    if self.requires_grad or self._layout.device != "cpu":
        raise RuntimeError("apply_ needs a CPU tensor that does not require grad")
    return copy_(self, self.new_tensor([callable(x) for x in self.flatten().tolist()]).view(self.shape))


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
