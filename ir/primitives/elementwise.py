"""Elementwise primitives. Calling one broadcasts and promotes; the node itself does neither."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.primitives.sources import CONSTANT, as_value, constant
from braze.ir.primitives.views import broadcast_shapes
from braze.ir.symbolic import Expr
from braze.ir.value import GradientRule, Kind, Operand, Primitive, Value


def result_type(*operands: Operand) -> dtypes.dtype:
    """Promote as PyTorch does: numbers yield to 0-d tensors, and those to the rest, within a category."""
    tiers: list[dtypes.dtype | None] = [None, None, None]
    for value in map(as_value, operands):
        tier = 2 if value.weak else 0 if value.shape else 1
        own = value.dtype
        if value.weak and own.is_inexact:
            own = dtypes.default_float()
            own = dtypes.promote_types(own, dtypes.complex64) if value.dtype.is_complex else own
        tiers[tier] = dtypes.promote_types(tiers[tier] or own, own)
    return functools.reduce(_overruled, [dtype for dtype in tiers if dtype is not None])


def _overruled(high: dtypes.dtype, low: dtypes.dtype) -> dtypes.dtype:
    if low.is_complex and high.is_floating_point:
        return high.to_complex()
    return low if low.category > high.category else high


CAST = Primitive("cast", Kind.ELEMENTWISE, cost=1)
BITCAST = Primitive("bitcast", Kind.ELEMENTWISE, lambda node, x: np.array(x).view(node.dtype.numpy))
WHERE = Primitive("where", Kind.ELEMENTWISE, lambda node, *arrays: np.where(*arrays), cost=1)
WHERE.arity = 3


def _cast_reference(node: Value, x: Any) -> Any:
    if node.dtype.is_half:
        x = x.astype(np.float32)
    elif node.dtype.category == dtypes.INTEGER and node.operands[0].dtype.is_floating_point:
        x = x.astype(np.int64)
    return x.astype(node.dtype.numpy)


CAST.reference = _cast_reference
CAST.gradient(lambda grad, out, x: [grad])
WHERE.gradient(lambda grad, out, choice, a, b: [None, where(choice, grad, 0), where(choice, 0, grad)])


def cast(x: Value, dtype: dtypes.dtype) -> Value:
    if x.dtype is dtype and not x.weak:
        return x
    native = dtype in dtypes.ALL and x.dtype in dtypes.ALL
    if native and x.primitive is CONSTANT and not isinstance(x.attributes["value"], Expr):
        return constant(x.attributes["value"], dtype)
    if x.dtype.is_complex and not dtype.is_complex and dtype is not dtypes.bool_:
        # A real formula that begins with a cast would silently drop the imaginary part.
        raise NotImplementedError(f"not implemented for {x.dtype}")
    return Value(CAST, (x,), x.shape, dtype)


def bitcast(x: Value, dtype: dtypes.dtype) -> Value:
    """Reinterpret each element as another type of the same width."""
    return x if x.dtype is dtype else Value(BITCAST, (x,), x.shape, dtype)


def _common_type(values: list[Value]) -> dtypes.dtype:
    if all(value.weak for value in values):
        return functools.reduce(dtypes.promote_types, [value.dtype for value in values])
    return result_type(*values)


def where(condition: Operand, first: Operand, second: Operand) -> Value:
    choice, *branches = map(as_value, (condition, first, second))
    if choice.dtype is not dtypes.bool_:
        raise RuntimeError(f"the condition must be a bool tensor, not {choice.dtype}")
    dtype = _common_type(branches) if choice.weak else result_type(*branches)
    operands = [choice, *(branch.to(dtype) for branch in branches)]
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    result = Value(WHERE, [operand.expand(shape) for operand in operands], shape, dtype)
    result.weak = choice.weak and all(branch.weak for branch in branches)
    return result


class Elementwise(Primitive):
    """A function of elements. `takes` is "any", "integer" or "float", which promotes integers."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        rule: GradientRule | None = None,
        takes: str = "any",
        cost: int = 1,
        compares: bool = False,
    ) -> None:
        super().__init__(name, Kind.ELEMENTWISE, lambda node, *arrays: function(*arrays), cost)
        self.rule = rule
        self.arity = getattr(function, "nin", None) or function.__code__.co_argcount
        self.takes = takes
        self.compares = compares

    def __call__(self, *operands: Operand) -> Value:
        values = [as_value(operand) for operand in operands]
        weak = all(value.weak for value in values)
        dtype = _common_type(values)
        if self.takes == "float" and not dtype.is_inexact:
            dtype = dtypes.float64 if weak else dtypes.default_float()
        if self.takes == "integer" and dtype.is_inexact:
            raise NotImplementedError(f"{self.name} is not defined for {dtype}")
        if dtype.is_complex and self is abs:
            return ir.magnitude(values[0])
        wide = dtypes.computed_in(dtype)
        shape = broadcast_shapes(*(value.shape for value in values))
        # A number meets a half tensor unrounded, except in a comparison.
        values = [v.to(wide) if v.weak and not self.compares else v.to(dtype).to(wide) for v in values]
        result = Value(
            self, [v.expand(shape) for v in values], shape, dtypes.bool_ if self.compares else wide
        )
        result = result if self.compares else result.to(dtype)
        result.weak = weak
        return result


def _math(name: str, function: Callable[..., Any], rule: GradientRule | None, cost: int = 40) -> Elementwise:
    return Elementwise(name, function, rule, "float", cost)


def _scalar_function(function: Callable[[float], float]) -> Callable[..., Any]:
    vectorized = np.vectorize(function, otypes=[np.float64])
    return lambda x: vectorized(x)


def _log_gamma(x: float) -> float:
    return math.inf if x <= 0 and (math.isinf(x) or x == math.floor(x)) else math.lgamma(x)


def _truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _flat(grad: Value, out: Value, x: Value) -> list[Value]:
    return [as_value(0).to(x.dtype).expand(x.shape)]


def _share_ties(grad: Value, wins: Value, loses: Value, a: Value, b: Value) -> list[Value]:
    shared = where(eq(a, b), grad / 2, grad)
    return [where(loses, 0, shared), where(wins, 0, shared)]


def _power_gradient(grad: Value, out: Value, base: Value, exponent: Value) -> list[Value]:
    by_base = where(eq(exponent, 0), 0, grad * (exponent * pow(base, exponent - 1)))
    flat = eq(base, 0) & (ir.real(exponent) >= 0)
    flat = flat & eq(ir.imag(exponent), 0) if exponent.dtype.is_complex else flat
    return [by_base, grad * where(flat, 0, out * log(base))]


def _acosh_run(x: Value) -> Value:
    """One root of the product would be on the wrong branch in half of the complex plane."""
    return sqrt(x + 1) * sqrt(x - 1) if x.dtype.is_complex else sqrt(x * x - 1)


def sign(x: Value) -> Value:
    if x.dtype.is_complex:
        return where(eq(x, 0), 0, x / where(eq(x, 0), 1, abs(x)))
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


add = Elementwise("add", np.add, lambda grad, out, a, b: [grad, grad])
sub = Elementwise("sub", np.subtract, lambda grad, out, a, b: [grad, -grad])
mul = Elementwise("mul", np.multiply, lambda grad, out, a, b: [grad * b, grad * a])
div = _math("div", np.divide, lambda grad, out, a, b: [grad / b, -grad * (a / b / b)], cost=5)
neg = Elementwise("neg", np.negative, lambda grad, out, x: [-grad])
abs = Elementwise("abs", np.abs, lambda grad, out, x: [grad * sign(x)])
maximum = Elementwise("maximum", np.maximum, lambda grad, out, a, b: _share_ties(grad, a > b, a < b, a, b))
minimum = Elementwise("minimum", np.minimum, lambda grad, out, a, b: _share_ties(grad, a < b, a > b, a, b))
# Both round toward zero. An integer divisor of zero gives an unspecified result: check it first.
quotient = Elementwise("quotient", _truncated_quotient, takes="integer", cost=40)
fmod = Elementwise("fmod", np.fmod, lambda grad, out, a, b: [grad, -grad * trunc(a / b)], cost=40)

eq = Elementwise("eq", np.equal, compares=True)
ne = Elementwise("ne", np.not_equal, compares=True)
lt = Elementwise("lt", np.less, compares=True)
le = Elementwise("le", np.less_equal, compares=True)

bitwise_and = Elementwise("bitwise_and", np.bitwise_and, takes="integer")
bitwise_or = Elementwise("bitwise_or", np.bitwise_or, takes="integer")
bitwise_xor = Elementwise("bitwise_xor", np.bitwise_xor, takes="integer")
bitwise_not = Elementwise("bitwise_not", np.invert, takes="integer")
# A count that is negative or past the width shifts every bit out.
shift_left = Elementwise("shift_left", np.left_shift, takes="integer")
shift_right = Elementwise("shift_right", np.right_shift, takes="integer")

floor = _math("floor", np.floor, _flat, cost=1)
ceil = _math("ceil", np.ceil, _flat, cost=1)
trunc: Elementwise = _math("trunc", np.trunc, _flat, cost=1)
round = _math("round", np.rint, _flat, cost=1)
copysign = _math("copysign", np.copysign, lambda g, out, a, b: [g * where(eq(a, 0), 0, out / a), None], 1)
sqrt = _math("sqrt", np.sqrt, lambda grad, out, x: [grad / (2 * out)], cost=5)
exp = _math("exp", np.exp, lambda grad, out, x: [grad * out], cost=12)
expm1 = _math("expm1", np.expm1, lambda grad, out, x: [grad * (out + 1)], cost=18)
log = _math("log", np.log, lambda grad, out, x: [grad / x], cost=20)
log1p = _math("log1p", np.log1p, lambda grad, out, x: [grad / (x + 1)], cost=28)
log2 = _math("log2", np.log2, lambda grad, out, x: [grad / (x * math.log(2))])
log10 = _math("log10", np.log10, lambda grad, out, x: [grad / (x * math.log(10))])
exp2 = _math("exp2", np.exp2, lambda grad, out, x: [grad * out * math.log(2)])
pow = _math("pow", np.power, _power_gradient)
sin = _math("sin", np.sin, lambda grad, out, x: [grad * cos(x)], cost=22)
cos: Elementwise = _math("cos", np.cos, lambda grad, out, x: [grad * -sin(x)], cost=22)
tan = _math("tan", np.tan, lambda grad, out, x: [grad * (1 + out * out)])
asin = _math("asin", np.arcsin, lambda grad, out, x: [grad / sqrt(1 - x * x)])
acos = _math("acos", np.arccos, lambda grad, out, x: [-grad / sqrt(1 - x * x)])
atan = _math("atan", np.arctan, lambda grad, out, x: [grad / (1 + x * x)])
sinh = _math("sinh", np.sinh, lambda grad, out, x: [grad * cosh(x)])
cosh: Elementwise = _math("cosh", np.cosh, lambda grad, out, x: [grad * sinh(x)])
tanh = _math("tanh", np.tanh, lambda grad, out, x: [grad * (1 - out * out)], cost=20)
asinh = _math("asinh", np.arcsinh, lambda grad, out, x: [grad / sqrt(x * x + 1)])
acosh = _math("acosh", np.arccosh, lambda grad, out, x: [grad / _acosh_run(x)])
atanh = _math("atanh", np.arctanh, lambda grad, out, x: [grad / (1 - x * x)])
hypot = _math("hypot", np.hypot, lambda grad, out, a, b: [grad * (a / out), grad * (b / out)])
nextafter = _math("nextafter", np.nextafter, None)
lgamma = _math("lgamma", _scalar_function(_log_gamma), None)

_ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = _math("erf", _scalar_function(math.erf), lambda g, out, x: [g * _ERF_SLOPE * exp(-x * x)], cost=24)
erfc = _math("erfc", _scalar_function(math.erfc), lambda g, out, x: [g * -_ERF_SLOPE * exp(-x * x)])
atan2 = _math("atan2", np.arctan2, None)


@atan2.gradient
def _atan2_gradient(grad: Value, out: Value, y: Value, x: Value) -> list[Value]:
    radius = x * x + y * y
    scale = where(eq(radius, 0), 0, 1 / radius)
    return [grad * x * scale, grad * -y * scale]


PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox_rounds(seed: Any, counter: Any) -> Any:
    """Philox 4x32-10 on anything with 64-bit integer operators. Returns its first two words as one."""
    low = 0xFFFFFFFF
    key, words = [seed & low, seed >> 32 & low], [counter & low, counter >> 32 & low, 0, 0]
    for _ in range(10):
        first, second = words[0] * PHILOX_MULTIPLIERS[0], words[2] * PHILOX_MULTIPLIERS[1]
        words = [
            word & low
            for word in (key[0] ^ second >> 32 ^ words[1], second, key[1] ^ first >> 32 ^ words[3], first)
        ]
        key = [part + step for part, step in zip(key, PHILOX_KEY_STEPS)]
    return words[0] << 32 | words[1]


# 64 random bits for each counter. The seed must be the same for all elements.
philox = Elementwise("philox", philox_rounds, takes="integer", cost=60)
