"""Making tensors by a rule. They stay pending, and fuse into whatever reads them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import described, method, publish
from braze.core.recording.writes import assign
from braze.core.tensor import constants
from braze.core.tensor.devices import DeviceLike, device_name
from braze.core.tensor.layout import memory_order, permuted_layout, strided
from braze.core.tensor.levels import sample_by_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Operand, Shape, Value, dtypes
from braze.ops.factory_arguments import (
    check_fits,
    element_type,
    finish,
    natural_type,
    placement,
    plain_number,
    shape_from,
)


@composite(name="full")
def filled(shape: Shape, value: Operand, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.full(shape, value, dtype)


@publish("fill_")
def fill_(self: Tensor, value: Any) -> Tensor:
    """Set every element to one value."""
    layout = self._layout
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"fill_ takes a 0-d value tensor, not one of {value.ndim} dimensions")
        self.copy_(value)
        return self
    if type(value) is not float and type(value) is not int:
        value = plain_number(value, "fill_")
    if value:
        value = check_fits(value, layout.dtype, "fill_")
    target = self
    if layout.overlaps:
        target = self[tuple(slice(None if stride else 1) for stride in layout.strides)]
    assign(target, filled(target._layout.shape, value, layout.dtype, device=layout.device), "fill_", True)
    return self


@publish("zero_")
def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(self, 0)


@publish(method=False)
def fill(input: Tensor, value: Any) -> Tensor:
    """Return a tensor like `input` that holds one value."""
    return fill_(input.clone(), value)


def made_like(
    input: Tensor, make: Callable[..., Any], dtype: Any, device: DeviceLike, memory_format: Any
) -> Any:
    """Call `make(shape, dtype, device)` so that its result takes the input's order of dimensions."""
    if not isinstance(input, Tensor):
        raise TypeError(f"expected a tensor to take the shape of, not {type(input).__name__}")
    layout = input._layout
    dtype, where = constants.checked_dtype(dtype, layout.dtype), device_name(device, layout.device)
    if memory_format is None or memory_format is constants.preserve_format:
        if layout.contiguous:
            return make(layout.type.shape, dtype, where)
        order = memory_order(layout)
    else:
        order = constants.dimension_order(memory_format, input.ndim)
    result = make(tuple(layout.type.shape[dim] for dim in order), dtype, where)
    result._layout = permuted_layout(result._layout, order)
    return result


@publish(method=False)
def full(
    size: Sequence[int], fill_value: Any, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Tensor:
    """Make a tensor of a shape that holds one value."""
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"full: size must be a tuple of integers, not {type(size).__name__}")
    value = plain_number(fill_value, "full")
    dtype = element_type(dtype, natural_type(value), options)
    value = check_fits(value, dtype, "full")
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
) -> Tensor:
    """Make a tensor like another that holds one value."""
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
) -> Tensor:
    """Make a tensor of this one's dtype and device that holds one value."""
    where = device_name(device, self._layout.device)
    return full(size, fill_value, dtype=dtype or self.dtype, device=where, **options)


def _define_constant(name: str, value: int, what: str) -> Callable[..., Any]:
    """Publish NAME, NAME_like and new_NAME."""

    @described(f"Make a tensor of a shape, with {what}.")
    def create(*size: Any, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Tensor:
        memory_format = options.pop("memory_format", None) if name == "empty" else None
        shape, dtype = shape_from(size, options), element_type(dtype, dtypes.default_float(), options)
        result = filled(shape, value, dtype, device=placement(device, options))
        if memory_format is not None:
            result = full_like(result, value, memory_format=memory_format)
        return finish(result, name, options)

    @described(f"Make a tensor like another, with {what}.")
    def like(input: Tensor, **options: Any) -> Tensor:
        return full_like(input, value, **options)

    @described(f"Make a tensor of this one's dtype and device, with {what}.")
    def new(self: Tensor, *size: Any, dtype: Any = None, device: DeviceLike = None, **options: Any) -> Tensor:
        where = device_name(device, self._layout.device)
        return create(*size, dtype=dtype or self.dtype, device=where, **options)

    create.__name__, like.__name__, new.__name__ = name, f"{name}_like", f"new_{name}"
    publish(method=False)(like)
    method(new)
    return publish(method=False)(create)


zeros, ones = _define_constant("zeros", 0, "zeros"), _define_constant("ones", 1, "ones")
empty = _define_constant("empty", 0, "elements to be filled later")


@publish(method=False)
def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Tensor:
    """Make a tensor to fill later, with given strides."""
    shape = shape_from((size,), {})
    if len(stride) != len(shape) or min(stride, default=0) < 0:
        raise RuntimeError(f"empty_strided: strides {list(stride)} do not suit sizes {list(shape)}")
    span = 0 if 0 in shape else 1 + sum((extent - 1) * step for extent, step in zip(shape, stride))
    result = empty(span, dtype=dtype, device=device)
    result._layout, result._starts = strided(result._layout.root, shape, stride), (0,)
    return finish(result, "empty_strided", options)


@method
def new_empty_strided(
    self: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Tensor:
    """Like `empty_strided`, with this tensor's dtype and device."""
    where = device_name(device, self._layout.device)
    return empty_strided(size, stride, dtype=dtype or self.dtype, device=where, **options)


@publish(method=False)
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Any) -> Tensor:
    """Make a tensor to fill later, whose dimensions lie in memory in a given order."""
    order = tuple(physical_layout)
    if sorted(order) != list(range(len(size))):
        raise RuntimeError(f"empty_permuted: {list(order)} is not an order of {len(size)} dimensions")
    result = empty([size[dim] for dim in order], **options)
    result._layout = permuted_layout(result._layout, order)
    return result


@publish(method=False)
def scalar_tensor(value: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    """Make a 0-d tensor of a number."""
    return full((), value, dtype=dtype or dtypes.default_float(), **options)


@composite(name="arange")
def _count(length: Index, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.iota((length,)).to(dtype)


@composite(name="arange")
def _ramp(length: Index, start: Operand, step: Operand, dtype: dtypes.dtype, *, device: str) -> Value:
    wide = dtypes.float64 if dtype.is_floating_point else dtypes.int64
    if dtype.is_complex:
        raise NotImplementedError(f"not implemented for {dtype}")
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
) -> Tensor:
    """Count from `start` up to but not including `end`."""
    if end is None:
        start, end = 0, start
    if not type(start) is type(end) is type(step) is int:
        start, end, step = (plain_number(value, "arange") for value in (start, end, step))
    integral = not isinstance(start + end + step, float)
    dtype = element_type(dtype, dtypes.int64 if integral else dtypes.default_float(), options)
    if dtype is dtypes.bool_ or dtype.is_complex:
        raise NotImplementedError(f"arange: not implemented for {dtype.name}")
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
) -> Tensor:
    """Like `arange`, but with `end` included."""
    if not step or not 0 <= (end - start) / step < math.inf:
        raise RuntimeError(f"range: cannot go from {start} to {end} in steps of {step}")
    dtype, length = element_type(dtype, dtypes.default_float(), options), int((end - start) / step) + 1
    return finish(_ramp(length, start, step, dtype, device=placement(device, options)), "range", options)


@composite(name="linspace")
def _spaced(
    start: Operand, end: Operand, steps: Index, base: Operand | None, dtype: dtypes.dtype, *, device: str
) -> Value:
    first, last = ir.as_value(start), ir.as_value(end)
    if base is None or not dtype.is_inexact:
        first, last = first.to(dtype), last.to(dtype)
    wide = dtypes.complex128 if dtype.is_complex else dtypes.float64
    first, last = first.to(wide), last.to(wide)
    if steps <= 1:
        result = first.expand((steps,))
    else:
        # Each half counts from its own end, so that both ends are exact.
        rounded = dtypes.computed_in(dtype) if dtype.is_inexact and base is None else wide
        step = ((last - first).to(rounded) / (steps - 1)).to(wide)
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
    natural = natural_type(sum(ends, 0.0))
    dtype = element_type(dtype, natural, options)
    if natural.is_complex and not dtype.is_complex:
        raise RuntimeError(f"{name}: complex ends need a complex dtype, not {dtype}")
    result = _spaced(*ends, operator.index(steps), base, dtype, device=placement(device, options))
    return finish(result, name, options)


@publish(method=False)
@sample_by_sample
def linspace(
    start: Any, end: Any, steps: int, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Tensor:
    """Space `steps` numbers evenly from `start` to `end`."""
    return _space("linspace", start, end, steps, None, dtype, device, options)


@publish(method=False)
@sample_by_sample
def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    **options: Any,
) -> Tensor:
    """Raise a base to evenly spaced powers."""
    return _space("logspace", start, end, steps, base, dtype, device, options)


@composite(name="eye")
def _identity(shape: Shape, dtype: dtypes.dtype, *, device: str) -> Value:
    return ir.eq(*ir.coordinates(shape)).to(dtype)


@publish(method=False)
def eye(
    n: int, m: int | None = None, *, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Tensor:
    """Make a matrix with ones on its diagonal."""
    shape = shape_from((n, n if m is None else m), options)
    dtype = element_type(dtype, dtypes.default_float(), options)
    return finish(_identity(shape, dtype, device=placement(device, options)), "eye", options)
