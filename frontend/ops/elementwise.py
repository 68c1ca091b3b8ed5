"""Elementwise rounding, clamping, selection and blending."""

from __future__ import annotations

import math
from typing import Any

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish, takes_out
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.ops.arithmetic import elementwise, power
from braze.ops.indexing import true_positions
from braze.ops.mathematics import scaled_by_power_of_two, to_whole
from braze.ops.values import (
    LARGEST_FINITE,
    by_parts,
    converted,
    float_type,
    is_infinite,
    is_nan,
    require_floating,
    require_inexact,
    truth,
)


@publish(inplace=True)
@takes_out
def square(input: Tensor) -> Tensor:
    """Multiply each element by itself."""
    return power(input, 2)


@publish()
def positive(input: Tensor) -> Tensor:
    """Return the tensor, as unary plus does."""
    if input.dtype is dtypes.bool_:
        raise RuntimeError("positive: the + operator is not defined for bool tensors")
    return input


@publish(inplace=True)
@elementwise
def round_(input: Value, *, decimals: int = 0) -> Value:
    """Round to a number of decimals, with ties going to the even digit."""
    if not decimals:
        return to_whole(ir.round)(input)
    require_floating(input, NotImplementedError)
    x, scale = input.widened(), 10.0 ** abs(decimals)
    return (ir.round(x * scale) / scale if decimals > 0 else ir.round(x / scale) * scale).to(input.dtype)


def _clamp_gradient(grad: Value, out: Value, x: Value, low: Value, high: Value) -> list[Value]:
    return [
        ir.where((x >= low) & (x <= high), grad, 0),
        ir.where((x < low) & (low < high), grad, 0),
        ir.where((x > high) | (high < low), grad, 0),
    ]


@publish("clamp", "clip", inplace=True)
@elementwise(saves=Saves.INPUTS)
def clamp(input: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    """Move each element into the range from `min` to `max`."""
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds:
        raise RuntimeError("at least one of 'min' or 'max' must not be None")
    dtype = ir.result_type(input, *bounds)
    x = result = input.to(dtype)
    low = ir.as_value(dtype.lowest if min is None else min).to(dtype)
    high = ir.as_value(dtype.highest if max is None else max).to(dtype)
    result = result if min is None else ir.maximum(result, low)
    result = result if max is None else ir.minimum(result, high)
    return ir.with_gradient(result, [x, low, high], _clamp_gradient)


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def clamp_min(input: Value, min: Operand) -> Value:
    """Raise the elements below `min` to it."""
    return clamp(input, min)


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def clamp_max(input: Value, max: Operand) -> Value:
    """Lower the elements above `max` to it."""
    return clamp(input, None, max)


@composite(name="where", keeps_layout=True, saves=Saves.INPUTS)
def _choose(condition: Value, input: Operand, other: Operand) -> Value:
    return ir.where(truth(condition) if condition.dtype is dtypes.uint8 else condition, input, other)


@publish(method=False)
def where(condition: Tensor, input: Any = None, other: Any = None, **options: Any) -> Any:
    """Take `input` where a condition holds and `other` elsewhere or, given neither, say where it holds."""
    if input is None and other is None and not options:
        return tuple(true_positions(condition))
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return _choose(condition, input, other, **options)


@publish("where", function=False)
def _where_method(self: Tensor, condition: Tensor, other: Any) -> Tensor:
    """Keep the elements where a condition holds, and take `other` elsewhere."""
    return _choose(condition, self, other)


@publish(inplace=True, partial=True)
@composite(saves=Saves.INPUTS)
def masked_fill(input: Value, mask: Value, value: Operand) -> Value:
    """Replace the elements where `mask` is true by one value."""
    fill = ir.as_value(value)
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"only boolean masks are supported, not {mask.dtype}")
    if fill.ndim:
        raise RuntimeError(f"the value must be a number or a 0-d tensor, not of shape {list(fill.shape)}")
    return ir.where(mask, fill.to(input.dtype), input)


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def lerp(input: Value, end: Value, weight: Operand) -> Value:
    """Compute input + weight * (end - input)."""
    if input.dtype is not end.dtype:
        raise RuntimeError(f"expected dtype {input.dtype} for `end`, but got {end.dtype}")
    require_inexact(input, NotImplementedError)
    start, stop, share = (converted(x, input.dtype) for x in (input, end, weight))
    # Measuring from the nearer end makes weights of 0 and 1 exact.
    near = ir.abs(share) < 0.5
    return (ir.where(near, start, stop) + ir.where(near, share, share - 1) * (stop - start)).to(input.dtype)


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def addcmul(input: Value, tensor1: Value, tensor2: Value, *, value: Operand = 1) -> Value:
    """Compute input + value * tensor1 * tensor2."""
    dtype = ir.result_type(input, tensor1, tensor2)
    base, scale, left, right = (converted(x, dtype) for x in (input, value, tensor1, tensor2))
    return (base + scale * left * right).to(dtype)


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def addcdiv(input: Value, tensor1: Value, tensor2: Value, *, value: Operand = 1) -> Value:
    """Compute input + value * tensor1 / tensor2."""
    if not ir.result_type(tensor1, tensor2).is_inexact:
        raise RuntimeError("integer division is not supported; divide explicitly")
    dtype = ir.result_type(input, tensor1, tensor2)
    base, scale, left, right = (converted(x, dtype) for x in (input, value, tensor1, tensor2))
    return (base + scale * left / right).to(dtype)


@publish(inplace=True)
@elementwise
def nan_to_num(
    input: Value, nan: Operand | None = None, posinf: Operand | None = None, neginf: Operand | None = None
) -> Value:
    """Replace NaN and the infinities by finite numbers."""
    if input.dtype.is_complex:
        return by_parts(lambda x: nan_to_num(x, nan, posinf, neginf), input)
    if not input.dtype.is_floating_point:
        return input
    limit, wide = LARGEST_FINITE[input.dtype], input.widened()
    result = ir.where(is_nan(input), 0 if nan is None else nan, input)
    result = ir.where(ir.eq(wide, math.inf), limit if posinf is None else posinf, result)
    return ir.where(ir.eq(wide, -math.inf), -limit if neginf is None else neginf, result)


@publish()
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    """Test where |input - other| is at most atol + rtol * |other|."""
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: tolerances must not be negative, but rtol is {rtol} and atol is {atol}")
    return _isclose(input, other, rtol, atol, equal_nan)


@elementwise
def _isclose(input: Value, other: Value, rtol: Operand, atol: Operand, equal_nan: bool) -> Value:
    if input.dtype is not other.dtype:
        raise RuntimeError(f"{input.dtype} did not match {other.dtype}")
    a, b = input.to(float_type(input)), other.to(float_type(input))
    error = ir.abs(a - b)
    close = ir.eq(input, other) | ((error < math.inf) & (error <= atol + ir.abs(rtol * b)))
    return close | (is_nan(a) & is_nan(b)) if equal_nan else close


@publish()
@elementwise(saves=Saves.COPIES)
def frexp(input: Value) -> return_types.frexp:
    """Split each element into a mantissa and a power of two."""
    require_floating(input)
    x = input.to(dtypes.float64)
    # Scaling lifts subnormal numbers to where their exponent field is meaningful.
    tiny = ir.abs(x) < 1e-300
    bits = ir.bitcast(ir.detach(ir.where(tiny, x * 2.0**64, x)), dtypes.int64)
    exponent = (ir.shift_right(bits, 52) & 2047) - ir.where(tiny, 1022 + 64, 1022)
    exponent = ir.where(ir.eq(x, 0) | is_nan(x) | is_infinite(x), 0, exponent)
    return return_types.frexp(scaled_by_power_of_two(x, -exponent).to(input.dtype), exponent.to(dtypes.int32))
