"""Transcendental functions on vectors.

The common float32 ones are inline polynomials, each a minimax fit over the range named beside it. The
rest, and all in float64, call the C math library lane by lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from braze.backends.llvm.builder import Register, Variable

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
EXP = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
# (log(1 + f) - f + f^2 / 2) / f^3 for 1 + f in [sqrt(1/2), sqrt(2)].
LOG = (0.3333333, -0.25000823, 0.2000125, -0.16623317, 0.14201263, -0.13160148, 0.12764892, -0.07638549)
# log(erfc(x)) / x for x in [0, 4].
ERF = (
    -1.1283792,
    -0.63661516,
    -0.10282924,
    0.01937993,
    -0.00030921286,
    -0.0011614645,
    0.00034351958,
    -3.482074e-05,
)
# (sin(r) / r - 1) / r^2 and (cos(r) - 1 + r^2 / 2) / r^4, in r^2, for |r| <= pi / 4.
SIN = (-0.16666655, 0.008332191, -0.00019518619)
COS = (0.041666646, -0.0013887301, 2.4430661e-05)

# The high parts have so few bits that their products with small integers are exact.
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.428606765330187e-06
HALF_PI_HIGH, HALF_PI_LOW = 1.5707963267341256, 6.077100506506192e-11
LARGEST_INLINE_ANGLE = 1 << 19
# Adding one of these rounds to an integer, and leaves it in the low bits.
ROUNDER, WIDE_ROUNDER = 1.5 * 2**23, 1.5 * 2**52


def library_call(name: str, *operands: Register) -> Register:
    builder = operands[0].builder
    registers = builder.alike(*operands)
    element, width = registers[0].element, registers[0].width
    symbol = name + "f" * (element == "float")
    if width == 1:
        return builder.call(symbol, element, registers)
    slots = [Variable(register) for register in registers]
    with builder.loop(0, width) as lane:
        places = [builder.at(variable.slot, element, lane) for variable in slots]
        builder.store(
            builder.call(symbol, element, [builder.load(place, element) for place in places]), places[0]
        )
    return slots[0].get()


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    result = x.builder.fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = x.builder.fma(result, x, coefficient)
    return result


def _at_most(x: Register, limit: float) -> Register:
    return x.builder.select(x > limit, limit, x)  # Written so that NaN passes through.


def _at_least(x: Register, limit: float) -> Register:
    return x.builder.select(x < limit, limit, x)


def _split_exponential(x: Register) -> tuple[Register, Register, Register]:
    """Write exp(x) as 2^n * (1 + p). Return p, n, and n in the low bits of an integer."""
    fma = x.builder.fma
    rounded = fma(x, math.log2(math.e), ROUNDER)
    power = rounded - ROUNDER
    rest = fma(power, -LN2_LOW, fma(power, -LN2_HIGH, x))
    return fma(_polynomial(rest, EXP), rest * rest, rest), power, rounded.to("bitcast", "i32")


def _two_to(power: Register) -> Register:
    return ((power << 23) + (127 << 23)).to("bitcast", "float")


def exp(x: Register) -> Register:
    builder = x.builder
    excess, power, bits = _split_exponential(_at_least(_at_most(x, 89.0), -104.0))
    if x.width == 16 and builder.target.is_x86 and builder.target.vector_bytes == 64:
        value, flags = excess + 1.0, [builder.constant(-1, "i16"), builder.constant(4, "i32")]
        return builder.call("llvm.x86.avx512.mask.scalef.ps.512", "float", [value, power, value, *flags], 16)
    # In two steps, since 2^n itself may overflow or be subnormal.
    whole = bits << 10 >> 10
    half = whole >> 1
    return (excess + 1.0) * _two_to(half) * _two_to(whole - half)


def _moderate_expm1(x: Register) -> Register:
    excess, _, bits = _split_exponential(x)
    scale = _two_to(bits)
    return x.builder.fma(scale, excess, scale - 1.0)


def expm1(x: Register) -> Register:
    near = x.builder.intrinsic("copysign", _moderate_expm1(_at_least(x, -30.0)), x)
    return x.builder.select(x > 30.0, exp(x), near)


def tanh(x: Register) -> Register:
    size = _at_most(x.builder.intrinsic("fabs", x), 10.0)
    grown = _moderate_expm1(size + size)
    return x.builder.intrinsic("copysign", grown / (grown + 2.0), x)


def erf(x: Register) -> Register:
    size = _at_most(x.builder.intrinsic("fabs", x), 4.0)
    return x.builder.intrinsic("copysign", _moderate_expm1(size * _polynomial(size, ERF)), x)


def log(x: Register) -> Register:
    builder, fma = x.builder, x.builder.fma
    subnormal = x < 2.0**-126
    bits = builder.select(subnormal, x * 2.0**23, x).to("bitcast", "i32")
    exponent = (bits - 0x3F3504F3) >> 23  # Counted from sqrt(1/2), which centres the mantissa on 1.
    f = (bits - (exponent << 23)).to("bitcast", "float") - 1.0
    power = builder.select(subnormal, exponent - 23, exponent).to("sitofp", "float")
    tail = fma(fma(_polynomial(f, LOG), f, -0.5), f * f, power * LN2_LOW)
    special = builder.select(x.equals(0.0), -math.inf, builder.select(x < 0.0, math.nan, x))
    return builder.select((x > 0.0) & (x < math.inf), fma(power, LN2_HIGH, f + tail), special)


def log1p(x: Register) -> Register:
    builder = x.builder
    total = x + 1.0
    rough = log(total)
    # The second term restores what rounding the sum lost.
    refined = builder.intrinsic("copysign", rough + (x - (total - 1.0)) / total, x)
    return builder.select((total > 0.0) & (total < math.inf), refined, rough)


def _sine(x: Register, name: str, quarter_turns: int) -> Register:
    builder, fma = x.builder, x.builder.fma
    wide = x.to("fpext", "double")
    rounded = fma(wide, 2 / math.pi, WIDE_ROUNDER)
    turns = rounded - WIDE_ROUNDER
    rest = fma(turns, -HALF_PI_LOW, fma(turns, -HALF_PI_HIGH, wide)).to("fptrunc", "float")
    quadrant, square = rounded.to("bitcast", "i64").to("trunc", "i32") + quarter_turns, rest * rest
    odd = builder.intrinsic("copysign", fma(_polynomial(square, SIN) * square, rest, rest), rest)
    even = fma(fma(_polynomial(square, COS), square, -0.5), square, 1.0)
    value = builder.select((quadrant & 1).equals(0), odd, even)
    result = Variable((value.to("bitcast", "i32") ^ ((quadrant & 2) << 30)).to("bitcast", "float"))
    large = builder.intrinsic("fabs", x) > LARGEST_INLINE_ANGLE
    any_large = (
        large if x.width == 1 else builder.call(f"llvm.vector.reduce.or.{large.suffix}", "i1", [large])
    )
    with builder.when(any_large):
        result.set(builder.select(large, library_call(name, x), result.get()))
    return result.get()


INLINE: dict[str, Callable[[Register], Register]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "erf": erf,
    "log": log,
    "log1p": log1p,
    "sin": lambda x: _sine(x, "sin", 0),
    "cos": lambda x: _sine(x, "cos", 1),
    # glibc's lgammaf is more than 4 ulps out.
    "lgamma": lambda x: library_call("lgamma", x.to("fpext", "double")).to("fptrunc", "float"),
}


def transcendental(name: str, operands: Sequence[Register]) -> Register:
    if operands[0].element == "float" and name in INLINE:
        return INLINE[name](operands[0])
    return library_call(name, *operands)
