"""Making tensors from data or by a rule. The latter stay pending, and fuse into whatever reads them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from braze import formats, ir, sharing
from braze.aliasing import assign, write_out
from braze.composite import composite
from braze.devices import DeviceLike, current, device_name
from braze.devices import device as Device
from braze.ir import Index, Operand, Shape, Value, dtypes
from braze.layout import MAXIMUM_RANK, strided
from braze.ops.conversion import memory_order, permuted_layout
from braze.ops.dlpack import from_cuda_array
from braze.registry import method, publish
from braze.tensors import Tensor

_default_device = "cpu"
_ONLY_INT = frozenset([int])


@publish(method=False)
def set_default_device(device: DeviceLike) -> None:
    global _default_device
    _default_device = device_name(device)


@publish(method=False)
def get_default_device() -> Device:
    return Device(placement(None, {}))


def placement(device: DeviceLike, options: dict[str, Any]) -> str:
    """Return where a factory's result goes: `device`, or that of its `out=`, or the default."""
    if device is not None:
        return "cpu" if device == "cpu" else device_name(device)
    if options and options.get("out") is not None:
        return str(options["out"]._layout.device)
    return current.entered[-1] if current.entered else _default_device


def element_type(dtype: Any, default: dtypes.dtype, options: dict[str, Any]) -> dtypes.dtype:
    if dtype is None and options and options.get("out") is not None:
        dtype = options["out"].dtype
    return formats.checked_dtype(dtype, default)


def integer(given: Any) -> int:
    if isinstance(given, bool):
        raise TypeError("expected an integer, not a bool")
    return operator.index(given)


def shape_from(sizes: Sequence[Any], options: dict[str, Any]) -> tuple[int, ...]:
    """Accept sizes given one by one, as one sequence, or as `size=`."""
    if not sizes:
        if "size" not in options:
            raise TypeError("missing the required argument 'size'")
        sizes = options.pop("size")
    elif len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        sizes = sizes[0]
    shape = tuple(sizes) if _ONLY_INT.issuperset(map(type, sizes)) else tuple(map(integer, sizes))
    if shape and min(shape) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension {min(shape)}: {list(shape)}")
    return shape


def finish(result: Any, name: str, options: dict[str, Any]) -> Any:
    """Apply the keyword arguments that all factories share."""
    if not options:
        return result
    for option in options.keys() - {"out", "layout", "names", "pin_memory", "requires_grad"}:
        raise TypeError(f"{name}() got an unexpected keyword argument {option!r}")
    if options.get("layout") not in (None, formats.strided):
        raise NotImplementedError(f"{name}: braze does not support sparse tensors ({options['layout']})")
    if options.get("out") is not None:
        if options["out"].dtype is not result.dtype:
            raise RuntimeError(f"{name}: dtype {result.dtype} does not match out's {options['out'].dtype}")
        result = write_out(options["out"], result, name)
    if options.get("names") is not None:
        result.rename_(*options["names"])
    return result.requires_grad_() if options.get("requires_grad") else result


def plain_number(value: Any, name: str) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, Tensor) and value.numel() == 1):
        value = value.item()
    if isinstance(value, complex):
        raise NotImplementedError(f"{name}: braze does not support complex numbers")
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name}: expected a number, not {type(value).__name__}")
    return value


def natural_type(value: Any) -> dtypes.dtype:
    if isinstance(value, float):
        return dtypes.default_float()
    return dtypes.bool_ if isinstance(value, bool) else dtypes.int64


_LARGEST = {
    dtypes.float16: 65504.0,
    dtypes.bfloat16: 3.3895313892515355e38,
    dtypes.float32: 3.4028234663852886e38,
}


def check_fits(value: Any, dtype: dtypes.dtype, name: str) -> None:
    if dtype.is_floating_point:
        fits = not _LARGEST.get(dtype, math.inf) < abs(value) < math.inf
    else:
        # A small negative integer wraps into uint8.
        lowest = -255 if dtype is dtypes.uint8 and isinstance(value, int) else dtype.lowest
        fits = dtype is dtypes.bool_ or lowest <= value <= dtype.highest
    if not fits:
        raise RuntimeError(f"{name}: value {value} cannot be converted to type {dtype} without overflow")


@composite(name="full")
def filled(shape: Shape, value: Operand, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.full(shape, value, dtype)


@publish("fill_")
def fill_(self: Tensor, value: Any) -> Tensor:
    layout = self._layout
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"fill_ takes a 0-d value tensor, not one of {value.ndim} dimensions")
        self.copy_(value)
        return self
    if type(value) is not float and type(value) is not int:
        value = plain_number(value, "fill_")
    if value:
        check_fits(value, layout.dtype, "fill_")
    target = self
    if layout.overlaps:
        target = self[tuple(slice(None if stride else 1) for stride in layout.strides)]
    assign(target, filled(target._layout.shape, value, layout.dtype, device=layout.device), "fill_", True)
    return self


@publish("zero_")
def zero_(self: Tensor) -> Tensor:
    return fill_(self, 0)


@publish(method=False)
def fill(input: Tensor, value: Any) -> Tensor:
    return fill_(input.clone(), value)


def made_like(
    input: Tensor, make: Callable[..., Any], dtype: Any, device: DeviceLike, memory_format: Any
) -> Any:
    """Call `make(shape, dtype, device)` so that its result takes the input's order of dimensions."""
    if not isinstance(input, Tensor):
        raise TypeError(f"expected a tensor to take the shape of, not {type(input).__name__}")
    layout = input._layout
    dtype, where = formats.checked_dtype(dtype, layout.dtype), device_name(device, layout.device)
    if memory_format is None or memory_format is formats.preserve_format:
        if layout.contiguous:
            return make(layout.type.shape, dtype, where)
        order = memory_order(layout)
    else:
        order = formats.dimension_order(memory_format, input.ndim)
    result = make(tuple(layout.type.shape[dim] for dim in order), dtype, where)
    result._layout = permuted_layout(result._layout, order)
    return result


@publish(method=False)
def full(
    size: Sequence[int], fill_value: Any, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Any:
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"full: size must be a tuple of integers, not {type(size).__name__}")
    value = plain_number(fill_value, "full")
    dtype = element_type(dtype, natural_type(value), options)
    check_fits(value, dtype, "full")
    result = filled(shape_from((size,), options), value, dtype, device=placement(device, options))
    return finish(result, "full", options)


@publish(method=False)
def full_like(
    input: Tensor,
    fill_value: Any,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    memory_format: Any = None,
    **options: Any,
) -> Any:
    value = fill_value if type(fill_value) is int else plain_number(fill_value, "full_like")

    def make(shape: Shape, dtype: dtypes.dtype, device: str) -> Any:
        check_fits(value, dtype, "full_like")
        return filled(shape, value, dtype, device=device)

    return finish(made_like(input, make, dtype, device, memory_format), "full_like", options)


@method
def new_full(
    self: Tensor,
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Any:
    where = device_name(device, self._layout.device)
    return full(size, fill_value, dtype=dtype or self.dtype, device=where, **options)


def _define_constant(name: str, value: int) -> Callable[..., Any]:
    """Publish NAME, NAME_like and new_NAME."""

    def create(*size: Any, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Any:
        memory_format = options.pop("memory_format", None) if name == "empty" else None
        shape, dtype = shape_from(size, options), element_type(dtype, dtypes.default_float(), options)
        result = filled(shape, value, dtype, device=placement(device, options))
        if memory_format is not None:
            result = full_like(result, value, memory_format=memory_format)
        return finish(result, name, options)

    def like(input: Tensor, **options: Any) -> Any:
        return full_like(input, value, **options)

    def new(self: Tensor, *size: Any, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Any:
        where = device_name(device, self._layout.device)
        return create(*size, dtype=dtype or self.dtype, device=where, **options)

    create.__name__, like.__name__, new.__name__ = name, f"{name}_like", f"new_{name}"
    publish(method=False)(like)
    method(new)
    return publish(method=False)(create)


zeros, ones, empty = _define_constant("zeros", 0), _define_constant("ones", 1), _define_constant("empty", 0)


@publish(method=False)
def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Any:
    shape = shape_from((size,), {})
    if len(stride) != len(shape) or min(stride, default=0) < 0:
        raise RuntimeError(f"empty_strided: strides {list(stride)} do not suit sizes {list(shape)}")
    span = 0 if 0 in shape else 1 + sum((extent - 1) * step for extent, step in zip(shape, stride))
    result = empty(span, dtype=dtype, device=device)
    result._layout, result._starts = strided(result._layout.root, shape, stride), (0,)
    return finish(result, "empty_strided", options)


@method
def new_empty_strided(self: Tensor, size: Sequence[int], stride: Sequence[int], **options: Any) -> Any:
    return empty_strided(size, stride, **{"dtype": self.dtype, "device": self.device, **options})


@publish(method=False)
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Any) -> Any:
    order = tuple(physical_layout)
    if sorted(order) != list(range(len(size))):
        raise RuntimeError(f"empty_permuted: {list(order)} is not an order of {len(size)} dimensions")
    result = empty([size[dim] for dim in order], **options)
    result._layout = permuted_layout(result._layout, order)
    return result


@publish(method=False)
def scalar_tensor(value: Any, *, dtype: Any = None, **options: Any) -> Any:
    return full((), value, dtype=dtype or dtypes.default_float(), **options)


@composite(name="arange")
def _count(length: Index, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.iota((length,)).to(dtype)


@composite(name="arange")
def _ramp(length: Index, start: Operand, step: Operand, dtype: dtypes.dtype, *, device: str) -> Value:
    wide = dtypes.float64 if dtype.is_floating_point else dtypes.int64
    return (ir.iota((length,)).to(wide) * ir.as_value(step).to(wide) + ir.as_value(start).to(wide)).to(dtype)


@publish(method=False)
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Any:
    if end is None:
        start, end = 0, start
    if not type(start) is type(end) is type(step) is int:
        start, end, step = (plain_number(value, "arange") for value in (start, end, step))
    integral = not isinstance(start + end + step, float)
    dtype = element_type(dtype, dtypes.int64 if integral else dtypes.default_float(), options)
    if dtype is dtypes.bool_:
        raise NotImplementedError("arange: not implemented for bool")
    if not step or not math.isfinite(start) or not math.isfinite(end) or not (end - start) * step >= 0:
        raise RuntimeError(f"arange: cannot go from {start} to {end} in steps of {step}")
    if dtype is dtypes.int64 and not integral:
        if not int(step):
            raise ValueError(f"arange: the step {step} rounds to zero in {dtype}")
        start, end, step, integral = int(start), int(end), int(step), True
    length = -((start - end) // step) if integral else math.ceil((end - start) / step)
    where = placement(device, options)
    if start == 0 and step == 1:
        return finish(_count(length, dtype, device=where), "arange", options)
    return finish(_ramp(length, start, step, dtype, device=where), "arange", options)


@publish(method=False)
def range_(
    start: Any, end: Any, step: Any = 1, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Any:
    if not step or not 0 <= (end - start) / step < math.inf:
        raise RuntimeError(f"range: cannot go from {start} to {end} in steps of {step}")
    dtype, length = element_type(dtype, dtypes.default_float(), options), int((end - start) / step) + 1
    return finish(_ramp(length, start, step, dtype, device=placement(device, options)), "range", options)


@composite(name="linspace")
def _spaced(
    start: Operand, end: Operand, steps: Index, base: Operand | None, dtype: dtypes.dtype, *, device: str
) -> Value:
    first, last = ir.as_value(start), ir.as_value(end)
    if base is None or not dtype.is_floating_point:
        first, last = first.to(dtype), last.to(dtype)
    first, last = first.to(dtypes.float64), last.to(dtypes.float64)
    if steps <= 1:
        result = first.expand((steps,))
    else:
        # Each half counts from its own end, so that both ends are exact.
        rounded = dtypes.computed_in(dtype) if dtype.is_floating_point and base is None else dtypes.float64
        step = ((last - first).to(rounded) / (steps - 1)).to(dtypes.float64)
        position = ir.iota((steps,))
        result = ir.where(
            position < steps // 2, first + step * position, last - step * (steps - 1 - position)
        )
    return (result if base is None else ir.pow(ir.as_value(base).to(dtypes.float64), result)).to(dtype)


def _space(
    name: str,
    start: Any,
    end: Any,
    steps: int,
    base: Any,
    dtype: Any,
    device: DeviceLike,
    options: dict[str, Any],
) -> Any:
    if operator.index(steps) < 0:
        raise RuntimeError(f"{name}: number of steps must be non-negative, not {steps}")
    ends = [plain_number(value, name) for value in (start, end)]
    dtype = element_type(dtype, dtypes.default_float(), options)
    result = _spaced(*ends, operator.index(steps), base, dtype, device=placement(device, options))
    return finish(result, name, options)


@publish(method=False)
def linspace(
    start: Any, end: Any, steps: int, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Any:
    return _space("linspace", start, end, steps, None, dtype, device, options)


@publish(method=False)
def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Any:
    return _space("logspace", start, end, steps, base, dtype, device, options)


@composite(name="eye")
def _identity(shape: Shape, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.eq(*ir.coordinates(shape)).to(dtype)


@publish(method=False)
def eye(n: int, m: int | None = None, *, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Any:
    shape = shape_from((n, n if m is None else m), options)
    dtype = element_type(dtype, dtypes.default_float(), options)
    return finish(_identity(shape, dtype, device=placement(device, options)), "eye", options)


_PLAIN_NUMBERS = frozenset((bool, int, float))
_NESTINGS = frozenset((list, tuple))


def _leaf_types(data: Any) -> set[type]:
    """Return the types at the first depth of nested lists that holds anything but lists."""
    level = [data]
    for _ in range(MAXIMUM_RANK + 1):
        types = set(map(type, level))
        if not types or not types <= _NESTINGS:
            return types
        level = level[0] if len(level) == 1 else list(itertools.chain.from_iterable(level))
    raise ValueError(f"tensor: the data nests more than {MAXIMUM_RANK} deep")


def _unwrapped(data: Any, seen: set[dtypes.dtype]) -> Any:
    """Return mixed data as lists, arrays and numbers, and note the dtype of each part."""
    if isinstance(data, Tensor):
        if data.numel() != 1:
            raise ValueError("only one element tensors can be converted to Python scalars; use stack()")
        seen.add(data.dtype)
        return data.item()
    if isinstance(data, (np.ndarray, np.generic)):
        seen.add(sharing.dtype_of(data))
        return data
    if isinstance(data, (int, float, complex)):
        seen.add(natural_type(plain_number(data, "tensor")))
        return data
    if isinstance(data, (str, bytes)):
        raise TypeError(f"tensor: invalid data type {type(data).__name__!r}")
    if isinstance(data, dict) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise RuntimeError(f"tensor: could not infer dtype of {type(data).__name__}")
    return [_unwrapped(item, seen) for item in data]


def _from_python(data: Any, dtype: dtypes.dtype | None, device: str) -> Tensor:
    types = _leaf_types(data)
    if types <= _PLAIN_NUMBERS:
        found = dtypes.int64 if int in types else dtypes.bool_
        if float in types or not types:
            found = dtypes.default_float()
    else:
        seen: set[dtypes.dtype] = set()
        data = _unwrapped(data, seen)
        found = functools.reduce(dtypes.promote_types, seen or [dtypes.default_float()])
    dtype = dtype or found
    wide = np.float64 if found.is_floating_point or dtype.is_floating_point else np.int64
    try:
        array = np.array(data, wide)
    except OverflowError:
        raise ValueError("tensor: an integer in the data overflows int64") from None
    except ValueError as error:
        raise ValueError(f"tensor: expected nested sequences of equal length: {error}") from None
    if dtype.category == dtypes.INTEGER and array.dtype != dtype.numpy and array.size:
        check_fits(array.min().item(), dtype, "tensor")
        check_fits(array.max().item(), dtype, "tensor")
    return sharing.from_array(array, dtype, device)


@publish(method=False)
def tensor(data: Any, *, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Any:
    """Copy numbers, nested sequences, an array or a tensor into a new tensor."""
    if dtype is not None:
        dtype = formats.checked_dtype(dtype, dtypes.float32)
    if isinstance(data, Tensor):
        result = data.detach().to(device=device, dtype=dtype, copy=True)
    elif isinstance(data, (np.ndarray, np.generic)):
        result = sharing.from_array(np.asarray(data), dtype, placement(device, options))
    else:
        result = _from_python(data, dtype, placement(device, options))
    return finish(result, "tensor", options)


@method
def new_tensor(
    self: Tensor, data: Any, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Any:
    return tensor(data, dtype=dtype or self.dtype, device=device_name(device, self._layout.device), **options)


@publish(method=False)
def from_numpy(array: Any) -> Tensor:
    """Return a tensor that shares an array's memory. A read-only array is copied."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(array).__name__})")
    return sharing.import_array(array if array.flags.writeable else array.copy("K"))


@publish(method=False)
def as_tensor(data: Any, dtype: Any = None, device: DeviceLike = None) -> Any:
    """Convert to a tensor, sharing memory and history where possible."""
    if isinstance(data, np.ndarray):
        return from_numpy(data).to(device=placement(device, {}), dtype=dtype)
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    if hasattr(data, "__cuda_array_interface__"):
        return from_cuda_array(data).to(device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)
