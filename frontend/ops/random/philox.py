"""Random tensors on a GPU: Philox inside the kernel, keyed afresh for each draw.

An element's counter is its position, so its value is the same however often it is computed.
"""

from __future__ import annotations

import math

from braze import ir
from braze.core.recording.composite import composite
from braze.ir import Operand, Shape, Value, dtypes


def _bits(shape: Shape, seed: Operand, stream: int = 0) -> Value:
    counter = ir.iota([ir.product(shape)]).reshape(shape)
    return ir.philox(ir.as_value(seed) ^ stream, counter)


def unit(bits: Value, dtype: dtypes.dtype) -> Value:
    """Return numbers in [0, 1) from the low bits."""
    digits = 53 if dtype is dtypes.float64 else 24
    return (bits & (1 << digits) - 1).to(dtypes.computed_in(dtype)) * 2.0**-digits


@composite
def uniform(
    shape: Shape, dtype: dtypes.dtype, seed: Operand, low: Operand, high: Operand, *, device: str
) -> Value:
    result = (unit(_bits(shape, seed), dtype) * ir.sub(high, low) + low).to(dtype)
    return ir.where(ir.eq(result, high), low, result)  # Rounding may reach the bound, which is left out.


@composite
def normal(
    shape: Shape, dtype: dtypes.dtype, seed: Operand, mean: Operand, std: Operand, *, device: str
) -> Value:
    bits = _bits(shape, seed)
    more = _bits(shape, seed, 1) if dtype is dtypes.float64 else ir.shift_right(bits, 32)
    standard = ir.sqrt(-2 * ir.log1p(-unit(bits, dtype))) * ir.cos(math.tau * unit(more, dtype))
    return (standard * std + mean).to(dtype)


@composite
def integers(
    shape: Shape, dtype: dtypes.dtype, seed: Operand, low: Operand, span: Operand, *, device: str
) -> Value:
    """`span` is unsigned, and zero stands for all of 64 bits."""
    bits, length = _bits(shape, seed), ir.as_value(span)
    narrow = ir.fmod(bits & (1 << 63) - 1, ir.maximum(length, 1))
    # From 2**63 on, the remainder of an unsigned word is at most one subtraction away.
    wide = ir.where((bits < 0) & (bits >= length), bits - length, bits)
    return (ir.where(length > 0, narrow, wide) + low).to(dtype)


@composite(name="randperm")
def permutation(shape: Shape, dtype: dtypes.dtype, seed: Operand, *, device: str) -> Value:
    return ir.order(_bits(shape, seed), len(shape) - 1).to(dtype)


@composite
def bernoulli(shape: Shape, dtype: dtypes.dtype, seed: Operand, chance: Operand, *, device: str) -> Value:
    return (unit(_bits(shape, seed), dtypes.float32) < chance).to(dtype)
