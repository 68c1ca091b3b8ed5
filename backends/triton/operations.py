"""Elementwise primitives as Triton expressions, with PyTorch's numerics rather than Triton's defaults.

A half-precision value is held as the float32 that equals it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from braze.ir import dtypes

INFIX = {"add": "+", "sub": "-", "mul": "*", "eq": "==", "ne": "!=", "lt": "<", "le": "<="}
INFIX |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
ON_BOOLEANS = {
    "add": "{0} | {1}",
    "maximum": "{0} | {1}",
    "mul": "{0} & {1}",
    "minimum": "{0} & {1}",
    "sub": "{0} ^ {1}",
    "lt": "({0} == 0) & {1}",
    "le": "({0} == 0) | {1}",
    "bitwise_not": "{0} == 0",
    "abs": "{0}",
}
COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}

HELPERS = {
    "multiply": "@triton.jit\ndef multiply(a, b):\n    return a * b\n",
    "larger": "@triton.jit\ndef larger(a, b):\n    return tl.maximum(a, b, tl.PropagateNan.ALL)\n",
    "smaller": "@triton.jit\ndef smaller(a, b):\n    return tl.minimum(a, b, tl.PropagateNan.ALL)\n",
    "philox": (
        "@triton.jit\ndef philox(seed, counter):\n"
        "    high, low, _, _ = tl.randint4x(seed, counter)\n"
        "    return ((high.to(tl.uint64) << 32) | low.to(tl.uint64)).to(tl.int64, bitcast=True)\n"
    ),
}
FOLD_HELPERS = {"prod": "multiply", "max": "larger", "min": "smaller"}


def register_type(dtype: dtypes.dtype) -> str:
    return "tl.int1" if dtype is dtypes.bool_ else f"tl.{dtypes.computed_in(dtype).name}"


def signature_type(dtype: dtypes.dtype) -> str:
    """The name of a dtype in memory, as a kernel's signature spells it."""
    prefix = (
        "bf"
        if dtype is dtypes.bfloat16
        else "fp"
        if dtype.is_floating_point
        else "u"
        if dtype is dtypes.uint8
        else "i"
    )
    return f"{prefix}{8 * dtype.itemsize}"


def constant(value: float, dtype: dtypes.dtype, shape: str = "") -> str:
    """A typed constant: a bare literal would round to float32 beside float64."""
    if not dtype.is_floating_point:
        return f"tl.full([{shape}], {int(value)}, {register_type(dtype)})"
    if value == 0 and math.copysign(1, value) < 0:
        return f"({constant(0.0, dtype, shape)} * -1.0)"  # Triton makes any zero literal positive.
    literal = repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    return f"tl.full([{shape}], {literal}, {register_type(dtype)})"


def from_memory(text: str, dtype: dtypes.dtype) -> str:
    return f"{text} != 0" if dtype is dtypes.bool_ else f"{text}.to(tl.float32)" if dtype.is_half else text


def to_memory(name: str, dtype: dtypes.dtype) -> str:
    return (
        f"{name}.to(tl.int8)"
        if dtype is dtypes.bool_
        else f"{name}.to(tl.{dtype.name})"
        if dtype.is_half
        else name
    )


def cast(name: str, source: dtypes.dtype, target: dtypes.dtype) -> str:
    if target is dtypes.bool_:
        return f"{name} != 0"
    if source.is_floating_point and target.category == dtypes.INTEGER and target.itemsize < 4:
        name = f"{name}.to(tl.int64)"
    if register_type(source) != register_type(target):
        name = f"{name}.to({register_type(target)})"
    return from_memory(to_memory(name, target), target)


def folded_type(dtype: dtypes.dtype) -> dtypes.dtype:
    """Triton folds nothing narrower than 32 bits."""
    return dtype if dtype.is_floating_point or dtype.itemsize >= 4 else dtypes.int32


def fold(combine: str, tile: str, dim: str, keep: bool) -> str:
    rest = ", keep_dims=True" * keep
    if combine == "sum":
        return f"tl.sum({tile}, {dim}{rest})"
    return f"tl.reduce({tile}, {dim}, {FOLD_HELPERS[combine]}{rest})"


def _on_integers(name: str, a: str, b: str, dtype: dtypes.dtype) -> str:
    one, zero, last = (constant(value, dtype) for value in (1, 0, 8 * dtype.itemsize - 1))
    if name in ("quotient", "fmod"):
        # Zero is reported by a check, and -1 may overflow; neither may reach the divider.
        divisor = f"tl.where(({b} == 0){f' | ({b} == -1)' * dtype.is_signed}, {one}, {b})"
        if name == "fmod":
            return f"{a} % {divisor}"
        return (
            f"tl.where({b} == -1, {zero} - {a}, {a} // {divisor})" if dtype.is_signed else f"{a} // {divisor}"
        )
    within = f"({b} >= 0) & ({b} <= {last})"
    if name == "shift_right" and dtype.is_signed:
        return f"{a} >> tl.where({within}, {b}, {last})"
    return f"tl.where({within}, {a} {'<<' if name == 'shift_left' else '>>'} ({b} & {last}), {zero})"


def operate(name: str, operands: Sequence[str], source: dtypes.dtype, result: dtypes.dtype) -> str:
    """Apply an elementwise primitive whose last operand has the dtype `source`."""
    a, b, listed = operands[0], operands[-1], ", ".join(operands)
    if source is dtypes.bool_ and name in ON_BOOLEANS:
        return ON_BOOLEANS[name].format(*operands)
    if name in INFIX:
        return f"{a} {INFIX[name]} {b}"
    if name == "cast":
        return cast(a, source, result)
    if name == "bitcast":
        target = "tl.int8" if result is dtypes.bool_ else f"tl.{result.name}"
        return from_memory(f"{to_memory(a, source)}.to({target}, bitcast=True)", result)
    if name in ("where", "abs"):
        return f"tl.{name}({listed})"
    if name in ("maximum", "minimum"):
        return f"tl.{name}({listed}{', tl.PropagateNan.ALL' * source.is_floating_point})"
    if name == "neg":
        return f"{a} * -1.0" if source.is_floating_point else f"{constant(0, source)} - {a}"
    if name == "bitwise_not":
        return f"{a} ^ {constant(-1 if source.is_signed else source.highest, source)}"
    if name == "philox":
        return f"philox({listed})"
    if not source.is_floating_point:
        return _on_integers(name, a, b, source)
    if name == "div":
        return f"{a} / {b}" if source is dtypes.float64 else f"tl.div_rn({listed})"
    if name == "sqrt":
        return f"tl.sqrt({a})" if source is dtypes.float64 else f"tl.sqrt_rn({a})"
    return f"libdevice.{'rint' if name == 'round' else name}({listed})"
