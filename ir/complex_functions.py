"""Elementwise functions of complex numbers, in their real and imaginary parts.

They follow C's branch cuts, and avoid overflow and cancellation on the way to a finite result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import braze.ir as ir
from braze.ir.primitives.markers import unmarked
from braze.ir.primitives.sources import CONSTANT
from braze.ir.value import Kind, Value


class Parts(NamedTuple):
    real: Value
    imag: Value

    def map(self, function: Callable[[Value], Value]) -> Parts:
        return Parts(function(self.real), function(self.imag))

    @property
    def is_real(self) -> bool:
        """Whether it is plain to see that the imaginary part is zero."""
        value = unmarked(self.imag)
        while value.kind is Kind.VIEW:
            value = value.operands[0]
        return value.primitive is CONSTANT and repr(value.attributes["value"]) == "0.0"


def of_real(x: Value) -> Parts:
    return Parts(x, ir.full_like(x, 0))


def _in_full(product: Callable[[Value, Value], Value], z: Parts, w: Parts) -> Parts:
    return Parts(
        product(z.real, w.real) - product(z.imag, w.imag), product(z.real, w.imag) + product(z.imag, w.real)
    )


def bilinear(product: Callable[[Value, Value], Value], z: Parts, w: Parts) -> Parts:
    """Multiply by any kind of product, with half the work if a factor is real."""
    if z.is_real or w.is_real:
        return w.map(lambda x: product(z.real, x)) if z.is_real else z.map(lambda x: product(x, w.real))
    return _in_full(product, z, w)


def mul(z: Parts, w: Parts) -> Parts:
    """A real factor's zero takes part too. It decides the sign of a zero, and so the side of a branch cut."""
    return _in_full(ir.mul, z, w)


def div(z: Parts, w: Parts) -> Parts:
    """Smith's method: divide through by the divisor's larger part."""
    if w.is_real:
        return z.map(lambda x: x / w.real)
    flat = ir.abs(w.real) >= ir.abs(w.imag)
    large, small = ir.where(flat, w.real, w.imag), ir.where(flat, w.imag, w.real)
    first, second = ir.where(flat, z.real, z.imag), ir.where(flat, z.imag, z.real)
    ratio = ir.where(ir.eq(large, 0), 0, small / large)
    size = ir.where(ir.eq(large, 0), 0, large + small * ratio)
    across = second - first * ratio
    return Parts((first + second * ratio) / size, ir.where(flat, across, -across) / size)


def _times(scale: Value, factor: Value) -> Value:
    """A factor of zero wins over an infinite scale."""
    return ir.where(ir.eq(factor, 0) & ir.eq(ir.abs(scale), math.inf), factor, scale * factor)


def _turned(scale: Value, angle: Value) -> Parts:
    return Parts(scale * ir.cos(angle), _times(scale, ir.sin(angle)))


def exp(z: Parts) -> Parts:
    return _turned(ir.exp(z.real), z.imag)


def expm1(z: Parts) -> Parts:
    half = ir.sin(z.imag / 2)
    return Parts(ir.expm1(z.real) * ir.cos(z.imag) - 2 * half * half, exp(z).imag)


def log(z: Parts) -> Parts:
    return Parts(ir.log(ir.hypot(*z)), ir.atan2(z.imag, z.real))


def log1p(z: Parts) -> Parts:
    plain, (a, b) = log(Parts(z.real + 1, z.imag)), z
    near = (ir.abs(a) < 0.5) & (ir.abs(b) < 0.5)
    return Parts(ir.where(near, ir.log1p(a * (2 + a) + b * b) / 2, plain.real), plain.imag)


def sqrt(z: Parts) -> Parts:
    (a, b), endless = z, ir.eq(ir.abs(z.imag), math.inf)
    large = ir.where(endless, math.inf, ir.sqrt(ir.hypot(a, b) / 2 + ir.abs(a) / 2))
    small = ir.where(endless, math.inf, ir.where(ir.eq(large, 0), 0, ir.abs(b) / (2 * large)))
    return Parts(ir.where(a >= 0, large, small), ir.copysign(ir.where(a >= 0, small, large), b))


def pow(z: Parts, w: Parts) -> Parts:
    result, zero = exp(bilinear(ir.mul, w, log(z))), ir.eq(z.real, 0) & ir.eq(z.imag, 0)
    vanishes = zero & (w.real > 0)
    return result.map(lambda x: ir.where(vanishes, 0, x))


def sinh(z: Parts) -> Parts:
    return Parts(_times(ir.sinh(z.real), ir.cos(z.imag)), _times(ir.cosh(z.real), ir.sin(z.imag)))


def cosh(z: Parts) -> Parts:
    return Parts(ir.cosh(z.real) * ir.cos(z.imag), _times(ir.sinh(z.real), ir.sin(z.imag)))


def tanh(z: Parts) -> Parts:
    """In terms of exp(-2|a|), which cannot overflow."""
    (a, b), cosine = z, ir.cos(z.imag)
    fading, gap = ir.exp(-2 * ir.abs(a)), ir.expm1(-2 * ir.abs(a))
    size = gap * gap + 4 * fading * cosine * cosine
    return Parts(ir.copysign(ir.expm1(-4 * ir.abs(a)) / size, a), 4 * fading * ir.sin(b) * cosine / size)


def _roots(z: Parts) -> tuple[Parts, Parts]:
    """Kahan's forms of the inverse functions start from sqrt(1 - z) and sqrt(1 + z)."""
    return sqrt(Parts(1 - z.real, -z.imag)), sqrt(Parts(1 + z.real, z.imag))


def asin(z: Parts) -> Parts:
    s, t = _roots(z)
    return Parts(
        ir.atan2(z.real, s.real * t.real - s.imag * t.imag), ir.asinh(s.real * t.imag - s.imag * t.real)
    )


def acos(z: Parts) -> Parts:
    s, t = _roots(z)
    return Parts(2 * ir.atan2(s.real, t.real), ir.asinh(t.real * s.imag - t.imag * s.real))


def acosh(z: Parts) -> Parts:
    angle = acos(z)
    return Parts(ir.abs(angle.imag), ir.copysign(angle.real, z.imag))


def atanh(z: Parts) -> Parts:
    (a, b), size = z, ir.abs(z.real)
    ratio = 4 * size / ((1 - size) * (1 - size) + b * b)
    return Parts(ir.copysign(ir.log1p(ratio) / 4, a), ir.atan2(2 * b, (1 - a) * (1 + a) - b * b) / 2)


def _rotated(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """Turn an odd function f into -i f(iz), which swaps the circular and the hyperbolic kinds."""
    return lambda z: Parts(*reversed(function(Parts(z.imag, z.real))))


def choose(condition: Value, z: Parts, w: Parts) -> Parts:
    return Parts(ir.where(condition, z.real, w.real), ir.where(condition, z.imag, w.imag))


# By the names of the primitives. The others are not defined for complex numbers.
FUNCTIONS: dict[str, Callable[..., Parts | Value]] = {
    **{x.__name__: x for x in (mul, div, exp, expm1, log, log1p, sqrt, pow, sinh, cosh, tanh)},
    **{x.__name__: x for x in (asin, acos, acosh, atanh)},
    "add": lambda z, w: Parts(z.real + w.real, z.imag + w.imag),
    "sub": lambda z, w: Parts(z.real - w.real, z.imag - w.imag),
    "neg": lambda z: z.map(ir.neg),
    "eq": lambda z, w: ir.eq(z.real, w.real) & ir.eq(z.imag, w.imag),
    "ne": lambda z, w: ir.ne(z.real, w.real) | ir.ne(z.imag, w.imag),
    "where": choose,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "complex": Parts,
    "exp2": lambda z: _turned(ir.exp2(z.real), z.imag * math.log(2)),
    "log2": lambda z: log(z).map(lambda x: x / math.log(2)),
    "log10": lambda z: log(z).map(lambda x: x / math.log(10)),
    "sin": _rotated(sinh),
    "cos": lambda z: cosh(Parts(-z.imag, z.real)),
    "tan": _rotated(tanh),
    "asinh": _rotated(asin),
    "atan": _rotated(atanh),
}
