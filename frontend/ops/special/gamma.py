"""The gamma function's family."""

from __future__ import annotations

import math
from typing import Any

from braze import ir
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ops.arithmetic import elementwise
from braze.ops.special.series import even_bernoulli_numbers, in_double, polynomial, with_slope
from braze.ops.values import float_type, reject_bool

# Recurrences move an argument this far up, to where eight asymptotic terms reach float64's precision.
SHIFT, TERMS = 10, 8


def _is_pole(x: Value) -> Value:
    return (x <= 0) & ir.eq(x, ir.floor(x))


def _digamma(x: Value) -> Value:
    positive = ir.where(x < 0, 1 - x, x)
    far = positive + SHIFT
    tail = [0, *(number / (2 * k) for k, number in enumerate(even_bernoulli_numbers(TERMS), 1))]
    result = ir.log(far) - 0.5 / far - polynomial(1 / (far * far), tail)
    for k in range(SHIFT):
        result = result - 1 / (positive + k)
    result = ir.where(x < 0, result - math.pi / ir.tan(math.pi * (x - ir.round(x))), result)
    result = ir.where(ir.eq(x, 0), -1 / x, ir.where(_is_pole(x), math.nan, result))
    return with_slope(result, x, lambda x, out: _polygamma(1, x))


def _euler_maclaurin(s: Value, q: Value) -> Value:
    """The sum of (q + k) ** -s over all k >= 0, for q > 0."""
    far = q + SHIFT
    total, term = far / (s - 1) + 0.5, s / far
    for k, number in enumerate(even_bernoulli_numbers(TERMS), 1):
        total = total + term * (number / math.factorial(2 * k))
        term = term * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    weight = ir.pow(far, -s)
    total = ir.where(ir.eq(weight, 0), 0, total * weight)
    for k in reversed(range(SHIFT)):
        total = total + ir.pow(q + k, -s)
    return total


def _hurwitz(s: Value, q: Value) -> Value:
    # The terms with negative bases are a difference of two sums with positive ones.
    fraction = q - ir.floor(q)
    ahead = _euler_maclaurin(s, ir.where(q < 0, fraction, q))
    behind = (_euler_maclaurin(s, 1 - fraction) - _euler_maclaurin(s, 1 - q)) * ir.pow(-1.0, s)
    result = ir.where(_is_pole(q), math.inf, ir.where(q < 0, ahead + behind, ahead))
    return ir.where(ir.eq(s, 1), math.inf, ir.where(s < 1, math.nan, result))


def _polygamma(n: int, x: Value) -> Value:
    if n == 0:
        return _digamma(x)
    scale = (-1) ** (n + 1) * (float(math.factorial(n)) if n <= 170 else math.inf)
    return with_slope(scale * _hurwitz(ir.full_like(x, n + 1), x), x, lambda x, out: _polygamma(n + 1, x))


digamma = publish(inplace=True)(in_double("digamma", "Compute the derivative of `lgamma`.")(_digamma))


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def lgamma(input: Value) -> Value:
    """Compute the logarithm of the gamma function's magnitude."""
    return with_slope(ir.lgamma(input), input, lambda x, out: digamma(x))


@publish(method=False)
@elementwise
def polygamma(n: int, input: Value) -> Value:
    """Compute the n-th derivative of `digamma`."""
    if n < 0:
        raise RuntimeError(f"the order must not be negative, but is {n}")
    return _polygamma(n, input.to(float_type(input)).to(dtypes.float64)).to(float_type(input))


@publish("polygamma", function=False, inplace=True)
def _polygamma_method(self: Any, n: int) -> Tensor:
    """Compute the n-th derivative of `digamma`."""
    return polygamma(n, self)


@in_double("zeta", "Compute the Hurwitz zeta function: the sum of (other + k) ** -input over k.")
def zeta(s: Value, q: Value) -> Value:
    def gradient(grad: Value, out: Value, q: Value, s: Value) -> list[Value | None]:
        return [grad * -s * zeta(s + 1, q), None]

    # The last factor is 1, and makes asking for the gradient by the exponent an error.
    return ir.with_gradient(_hurwitz(s, q), [q, s], gradient) * _underivable(s, "zeta by its exponent")


def _underivable(x: Value, name: str) -> Value:
    def refuse(grad: Value, out: Value, x: Value) -> list[Value]:
        raise NotImplementedError(f"the derivative of {name} is not implemented")

    return ir.with_gradient(ir.full_like(x, 1), [x], refuse)


@publish(inplace=True)
@elementwise
def mvlgamma(input: Value, p: int) -> Value:
    """Compute the logarithm of the gamma function in `p` dimensions."""
    reject_bool(input)
    if p < 1:
        raise RuntimeError(f"p must be at least 1, but is {p}")
    x = input.to(float_type(input)).widened()
    total = ir.full_like(x, p * (p - 1) / 4 * math.log(math.pi))
    for k in range(p):
        total = total + lgamma(x - k / 2)
    return total.to(float_type(input))


def _incomplete_gamma(a: Value, x: Value, upper: bool) -> Value:
    """Find the smaller tail, by a power series for small x and by quadrature for the rest."""
    series = ir.full_like(x, 1)
    for k in range(24, 0, -1):
        series = 1 + series * x / (a + k)
    # With t = x exp(+-s) the tail is an integral over s > 0, which the double exponential rule suits.
    small, lower = x < 2, (x < 2) | (x < a)
    grid = ir.iota([80]).to(dtypes.float64) * 0.1 - 3.6
    nodes = ir.exp(grid - ir.exp(-grid))
    width = 1 / (ir.abs(a - x) + ir.sqrt(x))
    s = ir.where(lower, -width, width).unsqueeze(-1) * nodes
    heights = ir.exp(a.unsqueeze(-1) * s - x.unsqueeze(-1) * ir.expm1(s))
    integral = (heights * (0.1 * nodes * (1 + ir.exp(-grid)))).sum(-1) * width
    tail = ir.exp(a * ir.log(x) - x - ir.lgamma(a)) * ir.where(small, series / a, integral)
    result = ir.where(ir.eq(lower, upper), 1 - tail, tail)
    nothing, everything = ir.eq(x, 0) | ir.eq(a, math.inf), ir.eq(a, 0) | ir.eq(x, math.inf)
    result = ir.where(nothing, float(upper), ir.where(everything, float(not upper), result))
    result = ir.where((a >= 0) & (x >= 0) & ~(nothing & everything), result, math.nan)

    def gradient(grad: Value, out: Value, x: Value, a: Value) -> list[Value | None]:
        density = ir.exp((a - 1) * ir.log(x) - x - lgamma(a))
        return [grad * (-density if upper else density), None]

    return ir.with_gradient(result, [x, a], gradient) * _underivable(a, "igamma by its first argument")


igamma = publish(inplace=True)(
    in_double("igamma", "Compute the regularized lower incomplete gamma function.")(
        lambda a, x: _incomplete_gamma(a, x, False)
    )
)
igammac = publish(inplace=True)(
    in_double("igammac", "Compute 1 - igamma, accurately in the tail.")(
        lambda a, x: _incomplete_gamma(a, x, True)
    )
)
