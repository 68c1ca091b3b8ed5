"""Elementwise mathematics, rounding, selection and tests on values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from braze import ir, return_types
from braze.composite import composite
from braze.ir import Operand, Value, dtypes
from braze.ops.arithmetic import elementwise, power
from braze.ops.indexing import true_positions
from braze.ops.values import (
    LARGEST_FINITE,
    converted,
    float_type,
    in_floats,
    is_infinite,
    is_nan,
    reject_bool,
    require_floating,
    truth,
)
from braze.registry import also_named, publish, takes_out
from braze.tensors import Tensor


def unary(name: str, function: Callable[[Value], Value]) -> Callable[..., Any]:
    def operation(input: Value) -> Value:
        return function(input)

    operation.__name__ = operation.__qualname__ = name
    return elementwise(operation)


def binary(name: str, function: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def operation(input: Value, other: Value) -> Value:
        return function(input, ir.as_value(other))

    operation.__name__ = operation.__qualname__ = name
    return elementwise(operation)


def binary_with_numbers(name: str, function: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def operation(input: Operand, other: Operand) -> Value:
        return function(ir.as_value(input), ir.as_value(other))

    operation.__name__ = operation.__qualname__ = name
    return elementwise(operation)


def _define(
    make: Callable[..., Any], table: dict[str, Callable[..., Value]], inplace: bool = True
) -> dict[str, Callable[..., Any]]:
    """Publish each function under its space-separated names."""
    return {
        names.split()[0]: publish(*names.split(), inplace=inplace)(make(names.split()[0], function))
        for names, function in table.items()
    }


def _to_whole(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def rounded(x: Value) -> Value:
        reject_bool(x)
        return function(x) if x.dtype.is_floating_point else x

    return rounded


def _abs(x: Value) -> Value:
    reject_bool(x)
    return ir.abs(x)


def _sign(x: Value) -> Value:
    if x.dtype is dtypes.bool_:
        return x
    return ir.with_gradient(ir.sign(x), [x], lambda grad, out, x: [ir.full_like(x, 0)])


def _frac(x: Value) -> Value:
    require_floating(x, NotImplementedError)
    return x - ir.trunc(x)


def _relu(x: Value) -> Value:
    reject_bool(x)
    return ir.with_gradient(ir.maximum(x, 0), [x], lambda grad, out, x: [ir.where(out <= 0, 0, grad)])


def _sigmoid(x: Value) -> Value:
    result = in_floats(lambda x: 1 / (1 + ir.exp(-x)))(x)
    return ir.with_gradient(result, [x], lambda grad, out, x: [grad.widened() * (1 - out.widened()) * out])


def _rsqrt(x: Value) -> Value:
    result = in_floats(lambda x: 1 / ir.sqrt(x))(x)
    return ir.with_gradient(result, [x], lambda grad, out, x: [-0.5 * grad.widened() * out * out * out])


def _reciprocal(x: Value) -> Value:
    return ir.with_gradient(1 / x, [x], lambda grad, out, x: [-grad.widened() * out * out])


def _sign_bit(x: Value) -> Value:
    return (ir.copysign(1.0, x) if x.dtype.is_floating_point else x) < 0


def _angle(x: Value) -> Value:
    result = ir.where(is_nan(x), x, ir.where(x < 0, ir.full_like(x, math.pi), 0))
    return ir.with_gradient(result, [x], lambda grad, out, x: [ir.full_like(x, 0)])


def _log_add_exp(exp: Callable[[Value], Value], scale: float) -> Callable[[Value, Value], Value]:
    def gradient(grad: Value, out: Value, a: Value, b: Value) -> list[Value]:
        return [grad / (1 + exp(b - a)), grad / (1 + exp(a - b))]

    def function(input: Value, other: Value) -> Value:
        dtype = ir.result_type(input, other)
        a, b = converted(input, dtype), converted(other, dtype)
        require_floating(a, NotImplementedError)
        result = ir.maximum(a, b) + ir.log1p(exp(-ir.abs(a - b))) * scale
        return ir.with_gradient(ir.where(is_infinite(a) & ir.eq(a, b), a, result), [a, b], gradient).to(dtype)

    return function


def times_logarithm(log: Callable[[Value], Value], pole: float) -> Callable[[Value, Value], Value]:
    """Return x * log(y), taken as zero where x is."""

    def gradient(grad: Value, out: Value, x: Value, y: Value) -> list[Value]:
        return [ir.where(ir.eq(x, 0) & (y <= pole), 0, grad * log(y)), grad * x / (y - pole)]

    def function(input: Value, other: Value) -> Value:
        dtype = float_type(input, other)
        x, y = converted(input, dtype), converted(other, dtype)
        return ir.with_gradient(ir.where(ir.eq(x, 0) & ~is_nan(y), 0, x * log(y)), [x, y], gradient).to(dtype)

    return function


def _nextafter(input: Value, other: Value) -> Value:
    dtype = ir.result_type(input, other)
    x, target = input.to(dtype), other.to(dtype)
    require_floating(x, NotImplementedError)
    if dtype.is_half:
        # A step in float32 would round back, so step the bits themselves.
        bits = ir.bitcast(x, dtypes.int16)
        away = ir.bitcast(ir.copysign(0.0, target), dtypes.int16) + 1
        stepped = ir.where(ir.eq(x, 0), away, ir.where(ir.eq(x < target, x > 0), bits + 1, bits - 1))
        result = ir.where(ir.eq(x, target), target, ir.bitcast(stepped, dtype))
        result = ir.where(is_nan(x) | is_nan(target), math.nan, result)
    else:
        result = ir.nextafter(x, target)

    def gradient(grad: Value, out: Value, x: Value, target: Value) -> list[Value | None]:
        return [ir.where(ir.ne(x, target), grad, 0), None]

    return ir.with_gradient(result, [x, target], gradient)


def _heaviside(x: Value, values: Value) -> Value:
    if x.dtype is not values.dtype:
        raise RuntimeError(f"both tensors must have one dtype, not {x.dtype} and {values.dtype}")
    return ir.where(ir.eq(x, 0), values, (x > 0).to(x.dtype))


def _gcd(input: Value, other: Value) -> Value:
    dtype = ir.result_type(input, other)
    if dtype.category != dtypes.INTEGER:
        raise NotImplementedError(f"not defined for {dtype}")
    a, b = ir.broadcast(input.to(dtype), other.to(dtype))
    # Euclid's algorithm takes at most 1.45 steps for each bit.
    for _ in range(12 * dtype.itemsize):
        done = ir.eq(b, 0)
        a, b = ir.where(done, a, b), ir.fmod(a, ir.where(done, 1, b))
    return ir.abs(a)


def _lcm(input: Value, other: Value) -> Value:
    divisor = _gcd(input, other)
    return ir.abs(ir.quotient(input, ir.where(ir.eq(divisor, 0), 1, divisor)) * other)


def _ldexp(input: Value, other: Value) -> Value:
    dtype = float_type(input, other)
    # Two factors, since one power of two may overflow where the product does not.
    exponent = other.to(dtypes.float64)
    half = ir.detach(ir.trunc(ir.minimum(ir.maximum(exponent, -1000), 1000) / 2))
    return (input.to(dtypes.float64) * ir.exp2(half) * ir.exp2(exponent - half)).to(dtype)


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc"
_INVERSES = "sin cos tan sinh cosh tanh"
OPERATIONS = {
    **_define(unary, {name: getattr(ir, name) for name in _SAME_NAME.split()}),
    **_define(unary, {f"a{name} arc{name}": getattr(ir, f"a{name}") for name in _INVERSES.split()}),
    **_define(
        unary,
        {
            "abs absolute": _abs,
            "sign sgn": _sign,
            "floor": _to_whole(ir.floor),
            "ceil": _to_whole(ir.ceil),
            "trunc fix": _to_whole(ir.trunc),
            "frac": _frac,
            "relu": _relu,
            "sigmoid": _sigmoid,
            "rsqrt": _rsqrt,
            "reciprocal": _reciprocal,
            "deg2rad": lambda x: x * (math.pi / 180),
            "rad2deg": lambda x: x * (180 / math.pi),
            "logical_not": lambda x: ~truth(x),
        },
    ),
    **_define(
        unary,
        {
            "isnan": is_nan,
            "isinf": is_infinite,
            "isfinite": lambda x: ~(is_nan(x) | is_infinite(x)),
            "isposinf": lambda x: is_infinite(x) & (x > 0),
            "isneginf": lambda x: is_infinite(x) & (x < 0),
            "isreal": lambda x: ir.full(x.shape, True, dtypes.bool_),
            "signbit": _sign_bit,
            "angle": in_floats(_angle),
        },
        inplace=False,
    ),
    **_define(
        binary,
        {
            "atan2 arctan2": ir.atan2,
            "hypot": ir.hypot,
            "nextafter": _nextafter,
            "heaviside": _heaviside,
            "gcd": _gcd,
            "lcm": _lcm,
            "ldexp": _ldexp,
            "logical_and": lambda a, b: truth(a) & truth(b),
            "logical_or": lambda a, b: truth(a) | truth(b),
            "logical_xor": lambda a, b: truth(a) ^ truth(b),
        },
    ),
    **_define(
        binary_with_numbers,
        {
            "copysign": ir.copysign,
            "xlogy": times_logarithm(ir.log, 0),
            "float_power": lambda a, b: ir.pow(a.to(dtypes.float64), b.to(dtypes.float64)),
        },
    ),
    **_define(
        binary,
        {
            "maximum": ir.maximum,
            "minimum": ir.minimum,
            "fmax": lambda a, b: ir.where((a >= b) | is_nan(b), a, b),
            "fmin": lambda a, b: ir.where((a <= b) | is_nan(b), a, b),
            "logaddexp": _log_add_exp(ir.exp, 1),
            "logaddexp2": _log_add_exp(ir.exp2, 1 / math.log(2)),
        },
        inplace=False,
    ),
}
for _name, _second in (("heaviside", "values"), ("float_power", "exponent")):
    publish(_name, inplace=True)(also_named(**{_second: "other"})(OPERATIONS[_name]))
relu, sigmoid, rsqrt = OPERATIONS["relu"], OPERATIONS["sigmoid"], OPERATIONS["rsqrt"]
maximum, minimum, logaddexp = OPERATIONS["maximum"], OPERATIONS["minimum"], OPERATIONS["logaddexp"]
setattr(Tensor, "__abs__", OPERATIONS["abs"])  # noqa: B010


@publish(inplace=True)
@takes_out
def square(input: Tensor) -> Any:
    return power(input, 2)


@publish()
def positive(input: Tensor) -> Tensor:
    if input.dtype is dtypes.bool_:
        raise RuntimeError("positive: the + operator is not defined for bool tensors")
    return input


@publish(inplace=True)
@elementwise
def round_(input: Value, *, decimals: int = 0) -> Value:
    if not decimals:
        return _to_whole(ir.round)(input)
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
@elementwise
def clamp(input: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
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
@elementwise
def clamp_min(input: Value, min: Operand) -> Any:
    return clamp(input, min)


@publish(inplace=True)
@elementwise
def clamp_max(input: Value, max: Operand) -> Any:
    return clamp(input, None, max)


@composite(name="where", keeps_layout=True)
def _choose(condition: Value, input: Operand, other: Operand) -> Value:
    return ir.where(truth(condition) if condition.dtype is dtypes.uint8 else condition, input, other)


@publish(method=False)
def where(condition: Tensor, input: Any = None, other: Any = None, **options: Any) -> Any:
    if input is None and other is None and not options:
        return tuple(true_positions(condition))
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return _choose(condition, input, other, **options)


@publish("where", function=False)
def _where_method(self: Tensor, condition: Tensor, other: Any) -> Any:
    return _choose(condition, self, other)


@publish(inplace=True, partial=True)
@composite
def masked_fill(input: Value, mask: Value, value: Operand) -> Value:
    fill = ir.as_value(value)
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"only boolean masks are supported, not {mask.dtype}")
    if fill.ndim:
        raise RuntimeError(f"the value must be a number or a 0-d tensor, not of shape {list(fill.shape)}")
    return ir.where(mask, fill.to(input.dtype), input)


@publish(inplace=True)
@elementwise
def lerp(input: Value, end: Value, weight: Operand) -> Value:
    if input.dtype is not end.dtype:
        raise RuntimeError(f"expected dtype {input.dtype} for `end`, but got {end.dtype}")
    require_floating(input, NotImplementedError)
    start, stop, share = (converted(x, input.dtype) for x in (input, end, weight))
    # Measuring from the nearer end makes weights of 0 and 1 exact.
    near = ir.abs(share) < 0.5
    return (ir.where(near, start, stop) + ir.where(near, share, share - 1) * (stop - start)).to(input.dtype)


@publish(inplace=True)
@elementwise
def addcmul(input: Value, tensor1: Value, tensor2: Value, *, value: Operand = 1) -> Value:
    dtype = ir.result_type(input, tensor1, tensor2)
    base, scale, left, right = (converted(x, dtype) for x in (input, value, tensor1, tensor2))
    return (base + scale * left * right).to(dtype)


@publish(inplace=True)
@elementwise
def addcdiv(input: Value, tensor1: Value, tensor2: Value, *, value: Operand = 1) -> Value:
    if not ir.result_type(tensor1, tensor2).is_floating_point:
        raise RuntimeError("integer division is not supported; divide explicitly")
    dtype = ir.result_type(input, tensor1, tensor2)
    base, scale, left, right = (converted(x, dtype) for x in (input, value, tensor1, tensor2))
    return (base + scale * left / right).to(dtype)


@publish(inplace=True)
@elementwise
def nan_to_num(
    input: Value, nan: Operand | None = None, posinf: Operand | None = None, neginf: Operand | None = None
) -> Value:
    if not input.dtype.is_floating_point:
        return input
    limit = LARGEST_FINITE[input.dtype]
    result = ir.where(is_nan(input), 0 if nan is None else nan, input)
    result = ir.where(ir.eq(input, math.inf), limit if posinf is None else posinf, result)
    return ir.where(ir.eq(input, -math.inf), -limit if neginf is None else neginf, result)


@publish()
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Any:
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
@elementwise
def frexp(input: Value) -> Any:
    require_floating(input)
    x = input.to(dtypes.float64)
    # Scaling lifts subnormal numbers to where their exponent field is meaningful.
    tiny = ir.abs(x) < 1e-300
    bits = ir.bitcast(ir.detach(ir.where(tiny, x * 2.0**64, x)), dtypes.int64)
    exponent = (ir.shift_right(bits, 52) & 2047) - ir.where(tiny, 1022 + 64, 1022)
    exponent = ir.where(ir.eq(x, 0) | is_nan(x) | is_infinite(x), 0, exponent)
    return return_types.frexp(_ldexp(x, -exponent).to(input.dtype), exponent.to(dtypes.int32))
