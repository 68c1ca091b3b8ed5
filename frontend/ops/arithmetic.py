"""Arithmetic, comparisons and Python's operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from braze import ir
from braze.core.recording import host_memory
from braze.core.recording.composite import as_operator, composite
from braze.core.recording.registry import attach, described, method, publish, takes_out
from braze.core.recording.saving import Saves
from braze.core.recording.writes import in_place
from braze.core.tensor.layout import Layout
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes

elementwise = functools.partial(composite, keeps_layout=True)


def _scaled(other: Operand, alpha: Operand | None, dtype: dtypes.dtype) -> Operand:
    if alpha is None:
        return other
    if ir.as_value(alpha).dtype.category > max(dtype.category, dtypes.INTEGER):
        raise RuntimeError(
            f"for tensors of {dtype}, argument alpha must not be a floating point or complex number"
        )
    wide = dtypes.computed_in(dtype)
    return ir.as_value(other).to(wide) * ir.as_value(alpha).to(wide)


@publish(inplace=True)
@elementwise
def add(input: Operand, other: Operand, *, alpha: Operand | None = None) -> Value:
    """Compute input + alpha * other."""
    dtype = ir.result_type(input, other)
    return ir.add(input, _scaled(other, alpha, dtype)).to(dtype)


@publish("sub", "subtract", inplace=True)
@elementwise
def sub(input: Operand, other: Operand, *, alpha: Operand | None = None) -> Value:
    """Compute input - alpha * other."""
    if dtypes.bool_ in (ir.as_value(input).dtype, ir.as_value(other).dtype):
        raise RuntimeError("subtraction of bool tensors is not supported; use ^ or ~ instead")
    dtype = ir.result_type(input, other)
    return ir.sub(input, _scaled(other, alpha, dtype)).to(dtype)


@publish()
@elementwise
def rsub(input: Value, other: Operand, *, alpha: Operand | None = None) -> Value:
    """Compute other - alpha * input."""
    result: Value = sub(other, input, alpha=alpha)
    return result


@publish("mul", "multiply", inplace=True)
@elementwise(saves=Saves.INPUTS)
def mul(input: Operand, other: Operand) -> Value:
    """Multiply each pair of elements."""
    return ir.mul(input, other)


@publish("neg", "negative", inplace=True)
@elementwise
def neg(input: Value) -> Value:
    """Negate each element."""
    if input.dtype is dtypes.bool_:
        raise RuntimeError("negation of a bool tensor is not supported; use ~ instead")
    return -input


def _promoted(input: Operand, other: Operand) -> tuple[Value, Value, dtypes.dtype]:
    """Return both operands in the type of the arithmetic, an integer divisor checked against zero."""
    dtype = ir.result_type(input, other)
    if dtype is dtypes.bool_ or dtype.is_complex:
        raise NotImplementedError(f"division with rounding is not defined for {dtype}")
    a, b = (ir.as_value(x).to(dtype).widened() for x in (input, other))
    if not dtype.is_floating_point:
        b = ir.check(b, ir.eq(b, 0), ir.Complaint(RuntimeError, "ZeroDivisionError"))
    return a, b, dtype


def _past_floor(rest: Value, divisor: Value) -> Value:
    """Whether division toward zero, which left `rest`, stopped short of the floor."""
    return ir.ne(rest, 0) & ir.ne(rest < 0, divisor < 0)


def _div_saves(layouts: Sequence[Layout], position: int) -> Saves:
    """PyTorch may divide a number by a tensor through the tensor's reciprocal."""
    return Saves.INPUTS if len(layouts) == 2 else Saves.UNSTATED


@publish("div", "divide", inplace=True)
@elementwise(saves=_div_saves)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    """Divide, and perhaps round the quotients down or toward zero."""
    if rounding_mode is None:
        return ir.div(input, other)
    if rounding_mode not in ("trunc", "floor"):
        raise RuntimeError(f"expected rounding_mode to be None, 'trunc' or 'floor', not {rounding_mode!r}")
    a, b, dtype = _promoted(input, other)
    if rounding_mode == "trunc":
        return ir.trunc((a / b).to(dtype)) if dtype.is_floating_point else ir.quotient(a, b)
    rest = ir.fmod(a, b)
    if not dtype.is_floating_point:
        return ir.quotient(a, b) - _past_floor(rest, b).to(dtype)
    whole = ir.round((a - rest) / b) - _past_floor(rest, b).to(a.dtype)
    result = ir.where(ir.eq(b, 0), a / b, ir.where(ir.eq(whole, 0), ir.copysign(0.0, a / b), whole)).to(dtype)
    return ir.with_gradient(result, [], lambda grad, out: [])


@publish(inplace=True)
@elementwise
def true_divide(input: Operand, other: Operand) -> Value:
    """Divide, with a floating result for integers too."""
    return ir.div(input, other)


@publish(inplace=True)
@elementwise
def floor_divide(input: Operand, other: Operand) -> Value:
    """Divide, and round the quotients down."""
    result: Value = div(ir.as_value(input), other, rounding_mode="floor")
    return result


@publish(inplace=True)
@elementwise
def fmod(input: Operand, other: Operand) -> Value:
    """Take remainders that have the dividend's sign."""
    a, b, dtype = _promoted(input, other)
    return ir.fmod(a, b).to(dtype)


@publish(inplace=True)
@elementwise
def remainder(input: Operand, other: Operand) -> Value:
    """Take remainders that have the divisor's sign."""
    a, b, dtype = _promoted(input, other)
    rest = ir.fmod(a, b)
    return ir.where(_past_floor(rest, b), rest + b, rest).to(dtype)


def _integer_power(base: Value, exponent: int) -> Value:
    result = ir.full_like(base, 1)
    for bit in bin(exponent)[2:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _constant_power(x: Value, exponent: float) -> Value:
    if exponent in (0.5, -0.5):
        return ir.sqrt(x) if exponent > 0 else 1 / ir.sqrt(x)
    if exponent in (-2, -1):
        return 1 / _integer_power(x, -int(exponent))
    if exponent in (0, 1, 2, 3, 4) or not x.dtype.is_inexact:
        return _integer_power(x, int(exponent))
    return ir.pow(x, exponent)


@composite(name="pow", keeps_layout=True, autocast="float32 on cuda", saves=Saves.INPUTS | Saves.RESULTS)
def _static_power(input: Value, exponent: float) -> Value:
    dtype = ir.result_type(input, exponent)
    if exponent < 0 and not dtype.is_inexact:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    x = input.to(dtype).widened()

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        return [grad * (exponent * _static_power(x, exponent - 1)) if exponent else ir.full_like(x, 0)]

    return ir.with_gradient(_constant_power(x, exponent), [x], gradient).to(dtype)


@composite(name="pow", keeps_layout=True, autocast="float32 on cuda", saves=Saves.INPUTS | Saves.RESULTS)
def _power(input: Operand, exponent: Operand) -> Value:
    dtype = ir.result_type(input, exponent)
    if dtype.is_inexact:
        return ir.pow(input, exponent)
    base, count = ir.broadcast(ir.as_value(input).to(dtype), ir.as_value(exponent).to(dtype))
    # Past this many bits of the exponent, odd bases have cycled and even ones have wrapped to zero.
    result, square = ir.full_like(base, 1), base
    for bit in range(8 * dtype.itemsize - dtype.is_signed):
        result = ir.where(ir.ne(ir.shift_right(count, bit) & 1, 0), result * square, result)
        square = square * square
    return ir.where((count < 0) & ir.ne(ir.abs(base), 1), 0, result)


@publish("pow", inplace=True)
@takes_out
def power(input: Any, exponent: Any) -> Tensor:
    """Raise each element to a power. Common exponents are fixed in the kernel, as products and roots."""
    exponent = exponent.item() if isinstance(exponent, np.generic) else exponent
    if isinstance(exponent, (int, float)) and isinstance(input, (Tensor, Value)):
        integral = isinstance(exponent, int) and not input.dtype.is_inexact
        if integral or exponent in (2, 3, 0.5, -0.5, 1, -1, -2, 0, 4):
            return _static_power(input, exponent)
    return _power(input, exponent)


def _binary(names: str, function: Callable[[Operand, Operand], Value], summary: str) -> Callable[..., Any]:
    def operation(input: Operand, other: Operand) -> Value:
        return function(input, other)

    defined = elementwise(described(summary)(operation), name=names.split()[0])
    return publish(*names.split(), inplace=True)(defined)


eq = _binary("eq", ir.eq, "Test each pair of elements for equality.")
ne = _binary("ne not_equal", ir.ne, "Test each pair of elements for inequality.")
lt = _binary("lt less", ir.lt, "Test where `input` is below `other`.")
le = _binary("le less_equal", ir.le, "Test where `input` is at most `other`.")
gt = _binary("gt greater", lambda a, b: ir.lt(b, a), "Test where `input` is above `other`.")
ge = _binary("ge greater_equal", lambda a, b: ir.le(b, a), "Test where `input` is at least `other`.")
bitwise_and = _binary("bitwise_and", ir.bitwise_and, "Keep the bits that both operands have.")
bitwise_or = _binary("bitwise_or", ir.bitwise_or, "Keep the bits that either operand has.")
bitwise_xor = _binary("bitwise_xor", ir.bitwise_xor, "Keep the bits that just one operand has.")
bitwise_left_shift = _binary("bitwise_left_shift", ir.shift_left, "Move the bits up by `other` places.")
bitwise_right_shift = _binary("bitwise_right_shift", ir.shift_right, "Move the bits down by `other` places.")


@publish(inplace=True)
@elementwise
def bitwise_not(input: Value) -> Value:
    """Flip each bit, or negate each truth value."""
    return ~input


_PLAIN_OPERANDS = frozenset((Tensor, float, int, bool))


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def operator(self: Tensor, other: Any) -> Tensor:
        if type(other) not in _PLAIN_OPERANDS and not isinstance(
            other, (Tensor, int, float, complex, np.number, np.bool_)
        ):
            if isinstance(other, np.ndarray):
                other = host_memory.from_array(other)
            elif not hasattr(type(other), "__torch_function__"):
                return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return as_operator(function, operator, reflected)


def define_operator(
    name: str, function: Callable[..., Any], reflected: Callable[..., Any] | None = None
) -> None:
    """Define `__NAME__` with its reflected and in-place forms."""
    from_right = _operator(reflected) if reflected else _operator(function, reflected=True)
    attach(**{f"__{name}__": _operator(function), f"__r{name}__": from_right})
    if name != "matmul":
        attach(**{f"__i{name}__": _operator(in_place(function, f"{name}_"))})


define_operator("sub", sub, rsub)
for _name, _function in {
    "add": add,
    "mul": mul,
    "truediv": div,
    "floordiv": floor_divide,
    "mod": remainder,
    "pow": power,
    "and": bitwise_and,
    "or": bitwise_or,
    "xor": bitwise_xor,
    "lshift": bitwise_left_shift,
    "rshift": bitwise_right_shift,
}.items():
    define_operator(_name, _function)
attach(**{f"__{function.__name__}__": _operator(function) for function in (eq, ne, lt, le, gt, ge)})
attach(__neg__=neg, __invert__=bitwise_not)


@method
def __pos__(self: Tensor) -> Tensor:
    return self
