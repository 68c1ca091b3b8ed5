"""The error function's family, and small functions of probabilities."""

from __future__ import annotations

import math

from braze import ir
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.ir import Value
from braze.ops.arithmetic import elementwise
from braze.ops.elementwise import clamp
from braze.ops.mathematics import binary_with_numbers, times_logarithm, unary
from braze.ops.special.series import in_double, polynomial, with_slope
from braze.ops.values import float_type, in_floats, reject_complex

ROOT_PI, ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


@in_double("erfcx", "Compute exp(x * x) * erfc(x), with no overflow.")
def erfcx(x: Value) -> Value:
    terms = [math.prod(range(1, 2 * k, 2)) * (-0.5) ** k for k in range(9)]
    far = polynomial(1 / (x * x), terms) / (x * ROOT_PI)
    result = ir.where(x > 20, far, ir.exp(x * x) * ir.erfc(x))
    return with_slope(result, x, lambda x, out: 2 * x * out - 2 / ROOT_PI)


def _inverse_error(y: Value, rest: Value) -> Value:
    """Solve erf(x) = y >= 0. `rest` is 1 - y, given apart since it may be tiny."""
    central = y < 0.5
    # Winitzki's estimate has three digits, and each Newton step on log(erfc(x)) doubles them.
    spread = ir.where(central, ir.log1p(-y * y), ir.log(rest * (1 + y))) / 0.147
    middle = 2 / (math.pi * 0.147) + spread * (0.147 / 2)
    x = ir.sqrt(-spread / (ir.sqrt(middle * middle - spread) + middle))
    for _ in range(3):
        tail = ir.erfc(x)
        excess = ir.where(central, y - ir.erf(x), tail - rest)
        x = x + ir.log1p(excess / rest) * ir.exp(x * x + ir.log(tail)) * (ROOT_PI / 2)
    return ir.where(ir.eq(rest, 0), math.inf, x)


@publish(inplace=True)
@in_double("erfinv", "Invert `erf`.", saves=Saves.INPUTS, autocast="float32 on cuda")
def erfinv(y: Value) -> Value:
    result = ir.copysign(_inverse_error(ir.abs(y), 1 - ir.abs(y)), y)
    return with_slope(result, y, lambda y, out: ir.exp(out * out) * (ROOT_PI / 2))


@in_double("ndtri", "Invert `ndtr`.", saves=Saves.COPIES)
def ndtri(p: Value) -> Value:
    result = ir.copysign(_inverse_error(ir.abs(2 * p - 1), 2 * ir.minimum(p, 1 - p)), p - 0.5) * ROOT_2
    return with_slope(result, p, lambda p, out: ir.exp(out * out / 2) * (ROOT_2 * ROOT_PI))


@in_double("log_ndtr", "Compute the logarithm of `ndtr`, accurately in the tail.")
def log_ndtr(x: Value) -> Value:
    t = x / ROOT_2
    result = ir.where(x < -1, ir.log(erfcx(-t) / 2) - t * t, ir.log1p(ir.erfc(t) / -2))
    return with_slope(result, x, lambda x, out: ROOT_2 / ROOT_PI / erfcx(x / -ROOT_2))


def _entropy(x: Value) -> Value:
    result = ir.where(x < 0, -math.inf, ir.where(ir.eq(x, 0), 0, -x * ir.log(x)))
    return with_slope(result, x, lambda x, out: -1 - ir.log(x))


def _sinc(x: Value) -> Value:
    angle = math.pi * ir.where(ir.eq(x, 0), 1, x)
    # The parabola at zero gives the right first and second derivatives there.
    return ir.where(ir.eq(x, 0), 1 - x * x * (math.pi**2 / 6), ir.sin(angle) / angle)


ndtr = unary(
    "ndtr",
    in_floats(lambda x: ir.erfc(x / -ROOT_2) / 2),
    "Compute the standard normal distribution's probability below each element.",
    saves=Saves.COPIES,
)
entr = unary("entr", in_floats(_entropy), "Compute -x * log(x), each probability's share of an entropy.")
sinc = publish("sinc", inplace=True)(unary("sinc", in_floats(_sinc), "Compute sin(pi * x) / (pi * x)."))
xlog1py = binary_with_numbers(
    "xlog1py", times_logarithm(ir.log1p, -1), "Compute x * log1p(y), or 0 where x is 0."
)


@publish(inplace=True)
@elementwise(saves=Saves.INPUTS)
def logit(input: Value, eps: float | None = None) -> Value:
    """Compute log(x / (1 - x)), which inverts `sigmoid`."""
    reject_complex(input)
    x = input.to(float_type(input)).widened()
    bounded = eps is not None and eps >= 0
    low = eps if eps is not None and bounded else 0.0
    p = ir.where(x < low, low, clamp(x, None, 1 - low)) if bounded else x

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        return [ir.where((x < low) | (x > 1 - low), 0 if bounded else math.nan, grad / (x * (1 - x)))]

    return ir.with_gradient(ir.log(p / (1 - p)), [x], gradient).to(float_type(input))
