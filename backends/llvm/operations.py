"""Elementwise primitives on registers. A half-precision value is held as the float32 that equals it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from braze.backends.llvm.builder import BYTES, Register
from braze.backends.llvm.math_functions import transcendental
from braze.ir import dtypes
from braze.ir.primitives.elementwise import philox_rounds

ROUNDINGS = {
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "round": "rint",
    "sqrt": "sqrt",
    "copysign": "copysign",
}
OPERATORS: dict[str, Callable[..., Register]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": lambda x: x ^ -1,
    "eq": Register.equals,
    "ne": Register.differs,
    "philox": philox_rounds,
}
ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "mul": "bitwise_and", "minimum": "bitwise_and"}
COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def register_type(dtype: dtypes.dtype) -> str:
    if dtype.is_floating_point:
        return "double" if dtype is dtypes.float64 else "float"
    return "i1" if dtype is dtypes.bool_ else f"i{8 * dtype.itemsize}"


def memory_type(dtype: dtypes.dtype) -> str:
    return f"i{8 * dtype.itemsize}" if dtype.is_half or dtype is dtypes.bool_ else register_type(dtype)


def from_memory(bits: Register, dtype: dtypes.dtype) -> Register:
    if dtype is dtypes.bool_:
        return bits.differs(0)
    if dtype is dtypes.bfloat16:
        return (bits.to("zext", "i32") << 16).to("bitcast", "float")
    if dtype is not dtypes.float16:
        return bits
    if bits.builder.target.has_half:
        return bits.to("bitcast", "half").to("fpext", "float")
    wide = bits.to("zext", "i32")
    size = (wide & 0x7FFF) << 13
    finite = (size.to("bitcast", "float") * 2.0**112).to("bitcast", "i32")
    value = bits.builder.select(size >= 0x7C00 << 13, size | 0x7F800000, finite)
    return (value | ((wide & 0x8000) << 16)).to("bitcast", "float")


def to_memory(value: Register, dtype: dtypes.dtype) -> Register:
    """Return the bits to store, rounding to nearest even for a half type."""
    builder = value.builder
    if dtype is dtypes.bool_:
        return value.to("zext", "i8")
    if not dtype.is_half:
        return value
    if dtype is dtypes.float16 and builder.target.has_half:
        return value.to("fptrunc", "half").to("bitcast", "i16")
    bits = value.to("bitcast", "i32")
    if dtype is dtypes.bfloat16:
        rounded = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
        return builder.select(value.differs(value), 0x7FC0, rounded).to("trunc", "i16")
    size = bits & 0x7FFFFFFF
    normal = builder.minimum((size + ((size >> 13) & 1) + (0xFFF - (112 << 23))) >> 13, 0x7C00)
    subnormal = (size.to("bitcast", "float") + 0.5).to("bitcast", "i32") - 0x3F000000
    rounded = builder.select(
        value.differs(value), 0x7E00, builder.select(size < 113 << 23, subnormal, normal)
    )
    return (rounded | ((bits >> 16) & 0x8000)).to("trunc", "i16")


def cast(value: Register, source: dtypes.dtype, target: dtypes.dtype) -> Register:
    element = register_type(target)
    if target is dtypes.bool_:
        return value if source is dtypes.bool_ else value.differs(0)
    if target.is_floating_point:
        if not source.is_floating_point:
            value = value.to("sitofp" if source.is_signed else "uitofp", element)
            if source.itemsize == 1:
                return value  # Every floating type holds it exactly.
        elif value.element != element:
            value = value.to("fpext" if element == "double" else "fptrunc", element)
        return from_memory(to_memory(value, target), target)
    if source.is_floating_point:
        # Out of range the conversion is poison, which could spread to an address. Frozen, it is some number.
        raw = value.to("fptosi", "i64" if target in (dtypes.int64, dtypes.uint8) else "i32")
        value = value.builder.emit(f"freeze {raw}", raw.element, raw.width)
    if value.element == element:
        return value
    grows = value.element == "i1" or BYTES[value.element] < BYTES[element]
    return value.to(("sext" if source.is_signed else "zext") if grows else "trunc", element)


def _extreme(name: str, a: Register, b: Register, dtype: dtypes.dtype) -> Register:
    builder = a.builder
    if not dtype.is_floating_point:
        return builder.intrinsic(("s" if dtype.is_signed else "u") + name[:3], a, b)
    # One instruction that keeps a NaN in `a`; a NaN in `b` needs a test, unless `b` is a constant.
    result = builder.select(b > a if name == "maximum" else b < a, b, a)
    is_number = b.name[0] != "%" and b.name != builder.constant(math.nan, b.element, b.width).name
    return result if is_number else builder.select(b.differs(b), b, result)


def _divide(name: str, a: Register, b: Register, dtype: dtypes.dtype) -> Register:
    """Integer division that cannot trap: zero is reported by a check, and -1 may overflow."""
    builder = a.builder
    if not dtype.is_signed:
        return builder.binary("udiv" if name == "quotient" else "urem", a, builder.select(b.equals(0), 1, b))
    divisor = builder.select(b.equals(0) | b.equals(-1), 1, b)
    if name == "fmod":
        return builder.binary("srem", a, divisor)
    return builder.select(b.equals(-1), -a, builder.binary("sdiv", a, divisor))


def _shift(name: str, a: Register, count: Register, dtype: dtypes.dtype) -> Register:
    builder, last = a.builder, 8 * dtype.itemsize - 1
    within = builder.intrinsic("umin", count, last)
    if name == "shift_right" and dtype.is_signed:
        return a >> within
    shifted = builder.binary("shl" if name == "shift_left" else "lshr", a, within)
    return builder.select(count.equals(within), shifted, 0)


def operate(name: str, operands: Sequence[Register], source: dtypes.dtype, result: dtypes.dtype) -> Register:
    """Apply an elementwise primitive whose last operand has the dtype `source`."""
    first, builder = operands[0], operands[0].builder
    name = ON_BOOLEANS.get(name, name) if source is dtypes.bool_ else name
    if name in OPERATORS:
        return OPERATORS[name](*operands)
    if name in ("lt", "le"):
        kind = "o" if source.is_floating_point else "s" if source.is_signed else "u"
        return builder.compare(kind + name, *operands)
    if name == "where":
        return builder.select(*operands)
    if name == "cast":
        return cast(first, source, result)
    if name == "bitcast":
        return from_memory(to_memory(first, source).to("bitcast", memory_type(result)), result)
    if name == "abs":
        if source.is_floating_point:
            return builder.intrinsic("fabs", first)
        return builder.select(first < 0, -first, first) if source.is_signed else first
    if name in ("maximum", "minimum"):
        return _extreme(name, first, operands[1], source)
    if name in ("shift_left", "shift_right"):
        return _shift(name, first, operands[1], source)
    if not source.is_floating_point:
        return _divide(name, first, operands[1], source)
    return (
        builder.intrinsic(ROUNDINGS[name], *operands) if name in ROUNDINGS else transcendental(name, operands)
    )


def combine(how: str, first: Register, second: Register, dtype: dtypes.dtype) -> Register:
    return operate(COMBINERS[how], (first, second), dtype, dtype)
