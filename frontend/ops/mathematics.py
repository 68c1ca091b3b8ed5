"""Elementwise functions of one or two operands, with no options."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording.registry import also_named, attach, described, publish
from braze.core.recording.saving import Saves
from braze.core.tensor.layout import Layout
from braze.ir import Operand, Value, dtypes
from braze.ops.arithmetic import elementwise
from braze.ops.values import (
    converted,
    float_type,
    in_double,
    in_floats,
    is_infinite,
    is_nan,
    reject_bool,
    reject_complex,
    require_floating,
    require_inexact,
    truth,
)


def unary(name: str, function: Callable[[Value], Value], summary: str, **options: Any) -> Callable[..., Any]:
    def operation(input: Value) -> Value:
        return function(input)

    return elementwise(described(summary)(operation), name=name, **options)


def binary(name: str, function: Callable[..., Value], summary: str, **options: Any) -> Callable[..., Any]:
    def operation(input: Value, other: Value) -> Value:
        return function(input, ir.as_value(other))

    return elementwise(described(summary)(operation), name=name, **options)


def binary_with_numbers(
    name: str, function: Callable[..., Value], summary: str, **options: Any
) -> Callable[..., Any]:
    def operation(input: Operand, other: Operand) -> Value:
        return function(ir.as_value(input), ir.as_value(other))

    return elementwise(described(summary)(operation), name=name, **options)


def _logical(combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """The operands are promoted first, so a 0-d one may wrap, or round, to zero."""
    return lambda a, b: combine(*(truth(x.to(ir.result_type(a, b))) for x in (a, b)))


def _publisher(make: Callable[..., Any], inplace: bool) -> Callable[..., Callable[..., Any]]:
    def define(names: str, function: Callable[..., Value], summary: str, **options: Any) -> Any:
        operation = make(names.split()[0], function, summary, **options)
        return publish(*names.split(), inplace=inplace)(operation)

    return define


def to_whole(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def rounded(x: Value) -> Value:
        reject_bool(x)
        reject_complex(x)
        return function(x) if x.dtype.is_floating_point else x

    return rounded


def _abs(x: Value) -> Value:
    reject_bool(x)
    return ir.abs(x)


def _sign(x: Value) -> Value:
    if x.dtype.is_complex:
        raise NotImplementedError("not defined for complex tensors; use sgn")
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
    if x.dtype.is_complex:
        return ir.atan2(ir.imag(x), ir.real(x))
    x = x.to(float_type(x))
    result = ir.where(is_nan(x), x, ir.where(x < 0, ir.full_like(x, math.pi), 0))
    return ir.with_gradient(result, [x], lambda grad, out, x: [ir.full_like(x, 0)])


def _scaled_angle(factor: float) -> Callable[[Value], Value]:
    def scaled(x: Value) -> Value:
        reject_complex(x)
        return x * factor

    return scaled


def _log_add_exp(exp: Callable[[Value], Value], scale: float) -> Callable[[Value, Value], Value]:
    def gradient(grad: Value, out: Value, a: Value, b: Value) -> list[Value]:
        return [grad / (1 + exp(b - a)), grad / (1 + exp(a - b))]

    def function(input: Value, other: Value) -> Value:
        dtype = ir.result_type(input, other)
        a, b = converted(input, dtype), converted(other, dtype)
        (require_inexact if exp is ir.exp else require_floating)(a, NotImplementedError)
        if dtype.is_complex:
            first = ir.real(a) >= ir.real(b)
            high, low = ir.where(first, a, b), ir.where(first, b, a)
            result = high + ir.log1p(exp(low - high))
        else:
            result = ir.maximum(a, b) + ir.log1p(exp(-ir.abs(a - b))) * scale
        same = is_infinite(a) & ir.eq(ir.real(a), ir.real(b))
        return ir.with_gradient(ir.where(same, a, result), [a, b], gradient).to(dtype)

    return function


def times_logarithm(log: Callable[[Value], Value], pole: float) -> Callable[[Value, Value], Value]:
    """Return x * log(y), taken as zero where x is."""

    def gradient(grad: Value, out: Value, x: Value, y: Value) -> list[Value]:
        return [ir.where(ir.eq(x, 0) & (y <= pole), 0, grad * log(y)), grad * x / (y - pole)]

    def function(input: Value, other: Value) -> Value:
        dtype = float_type(input, other)
        x, y = converted(input, dtype), converted(other, dtype)
        reject_complex(x)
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


def scaled_by_power_of_two(input: Value, other: Value) -> Value:
    dtype = float_type(input, other)
    if other.dtype.is_complex:
        return input * ir.exp2(other.to(dtype))
    # Two factors, since one power of two may overflow where the product does not.
    exponent = other.to(dtypes.float64)
    half = ir.detach(ir.trunc(ir.minimum(ir.maximum(exponent, -1000), 1000) / 2))
    return (in_double(input) * ir.exp2(half) * ir.exp2(exponent - half)).to(dtype)


def _ldexp_saves(layouts: Sequence[Layout], position: int) -> Saves:
    return Saves.UNSTATED if position else Saves.COPIES


_of_one, _test = _publisher(unary, True), _publisher(unary, False)
_of_two, _choice = _publisher(binary, True), _publisher(binary, False)
_of_two_or_numbers = _publisher(binary_with_numbers, True)
INPUTS, RESULTS, WIDE = Saves.INPUTS, Saves.RESULTS, "float32 on cuda"

_of_one("exp", ir.exp, "Raise e to each element.", saves=RESULTS, autocast=WIDE)
exp2 = _of_one("exp2", ir.exp2, "Raise 2 to each element.", saves=RESULTS)
expm1 = _of_one("expm1", ir.expm1, "Compute exp(x) - 1, accurately near zero.", saves=RESULTS, autocast=WIDE)
_of_one("log", ir.log, "Take natural logarithms.", saves=INPUTS, autocast=WIDE)
_of_one("log2", ir.log2, "Take logarithms to base 2.", saves=INPUTS, autocast=WIDE)
_of_one("log10", ir.log10, "Take logarithms to base 10.", saves=INPUTS, autocast=WIDE)
log1p = _of_one("log1p", ir.log1p, "Compute log(1 + x), accurately near zero.", saves=INPUTS, autocast=WIDE)
_of_one("sqrt", ir.sqrt, "Take square roots.", saves=RESULTS)
rsqrt = _of_one("rsqrt", _rsqrt, "Compute 1 / sqrt(x).", saves=RESULTS, autocast=WIDE)
_of_one("reciprocal", _reciprocal, "Compute 1 / x.", saves=RESULTS, autocast=WIDE)
_of_one("sin", ir.sin, "Take the sines of angles in radians.", saves=INPUTS)
_of_one("cos", ir.cos, "Take the cosines of angles in radians.", saves=INPUTS)
_of_one("tan", ir.tan, "Take the tangents of angles in radians.", saves=RESULTS, autocast=WIDE)
_of_one("sinh", ir.sinh, "Take hyperbolic sines.", saves=INPUTS, autocast=WIDE)
_of_one("cosh", ir.cosh, "Take hyperbolic cosines.", saves=INPUTS, autocast=WIDE)
tanh = _of_one("tanh", ir.tanh, "Take hyperbolic tangents.", saves=RESULTS)
_of_one("asin arcsin", ir.asin, "Find the angles with these sines.", saves=INPUTS, autocast=WIDE)
_of_one("acos arccos", ir.acos, "Find the angles with these cosines.", saves=INPUTS, autocast=WIDE)
_of_one("atan arctan", ir.atan, "Find the angles with these tangents.", saves=INPUTS)
_of_one("asinh arcsinh", ir.asinh, "Invert `sinh`.", saves=INPUTS)
_of_one("acosh arccosh", ir.acosh, "Invert `cosh`.", saves=INPUTS)
_of_one("atanh arctanh", ir.atanh, "Invert `tanh`.", saves=INPUTS)
erf = _of_one("erf", ir.erf, "Compute the error function.", saves=INPUTS)
erfc = _of_one("erfc", ir.erfc, "Compute 1 - erf(x), accurately in the tail.", saves=INPUTS)
attach(__abs__=_of_one("abs absolute", _abs, "Take magnitudes.", saves=INPUTS))
_of_one("sign", _sign, "Give -1, 0 or 1 by each element's sign.")
_of_one(
    "sgn", lambda x: ir.sign(x) if x.dtype.is_complex else _sign(x), "Divide by the magnitudes, but for 0."
)
_of_one("floor", to_whole(ir.floor), "Round down to whole numbers.")
_of_one("ceil", to_whole(ir.ceil), "Round up to whole numbers.")
_of_one("trunc fix", to_whole(ir.trunc), "Round toward zero to whole numbers.")
_of_one("frac", _frac, "Keep what follows the point, with the element's sign.")
relu = _of_one("relu", _relu, "Replace negative elements by zero.", saves=RESULTS)
sigmoid = _of_one("sigmoid", _sigmoid, "Compute 1 / (1 + exp(-x)).", saves=RESULTS)
_of_one("deg2rad", _scaled_angle(math.pi / 180), "Turn degrees into radians.")
_of_one("rad2deg", _scaled_angle(180 / math.pi), "Turn radians into degrees.")
_of_one("logical_not", lambda x: ~truth(x), "Test which elements are zero.")

_test("isnan", is_nan, "Test which elements are NaN.")
_test("isinf", is_infinite, "Test which elements are infinite.")
_test(
    "isfinite", lambda x: ~(is_nan(x) | is_infinite(x)), "Test which elements are neither NaN nor infinite."
)
_test("isposinf", lambda x: is_infinite(x) & (x > 0), "Test which elements are plus infinity.")
_test("isneginf", lambda x: is_infinite(x) & (x < 0), "Test which elements are minus infinity.")
_test("isreal", lambda x: ir.eq(ir.imag(x), 0), "Test which elements have no imaginary part.")
_test("signbit", _sign_bit, "Test which elements have their sign bit set, as -0.0 has.")
_test("angle", _angle, "Give each element's angle in the complex plane.")

_of_two("atan2 arctan2", ir.atan2, "Find the angles of the points (other, input).", saves=INPUTS)
_of_two("hypot", ir.hypot, "Find the hypotenuses of these legs, with no overflow.", saves=INPUTS | RESULTS)
_of_two("nextafter", _nextafter, "Step to the neighbouring float in the direction of `other`.")
_of_two("gcd", _gcd, "Find greatest common divisors.")
_of_two("lcm", _lcm, "Find least common multiples.")
_of_two("ldexp", scaled_by_power_of_two, "Multiply by 2 to the power `other`.", saves=_ldexp_saves)
_of_two("logical_and", _logical(operator.and_), "Test where both operands are nonzero.")
_of_two("logical_or", _logical(operator.or_), "Test where either operand is nonzero.")
_of_two("logical_xor", _logical(operator.xor), "Test where just one operand is nonzero.")
_of_two_or_numbers("copysign", ir.copysign, "Give the magnitudes of `input` the signs of `other`.")
xlogy = _of_two_or_numbers("xlogy", times_logarithm(ir.log, 0), "Compute x * log(y), or 0 where x is 0.")
_step = binary("heaviside", _heaviside, "Give 0 below zero, 1 above it, and `values` at it.")
_wide_power = binary_with_numbers(
    "float_power",
    lambda a, b: ir.pow(in_double(a), in_double(b)),
    "Raise to a power in double precision.",
    saves=Saves.COPIES,
)
publish("heaviside", inplace=True)(also_named(values="other")(_step))
publish("float_power", inplace=True)(also_named(exponent="other")(_wide_power))

maximum = _choice("maximum", ir.maximum, "Take the larger of each pair; NaN wins.", saves=INPUTS)
minimum = _choice("minimum", ir.minimum, "Take the smaller of each pair; NaN wins.", saves=INPUTS)
_choice("fmax", lambda a, b: ir.where((a >= b) | is_nan(b), a, b), "Take the larger of each pair; NaN loses.")
_choice(
    "fmin", lambda a, b: ir.where((a <= b) | is_nan(b), a, b), "Take the smaller of each pair; NaN loses."
)
logaddexp = _choice("logaddexp", _log_add_exp(ir.exp, 1), "Compute log(exp(a) + exp(b)).", saves=INPUTS)
_choice("logaddexp2", _log_add_exp(ir.exp2, 1 / math.log(2)), "Compute log2(2 ** a + 2 ** b).")
