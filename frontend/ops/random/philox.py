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


def _unit(bits: Value, dtype: dtypes.dtype) -> Value:
    """Return numbers in [0, 1) from the low bits."""
    digits = 53 if dtype is dtypes.float64 else 24
    return (bits & (1 << digits) - 1).to(dtypes.computed_in(dtype)) * 2.0**-digits


@composite
def uniform(
    shape: Shape, dtype: dtypes.dtype, seed: Operand, low: Operand, high: Operand, *, device: str
) -> Value:
    result = (_unit(_bits(shape, seed), dtype) * ir.sub(high, low) + low).to(dtype)
    return ir.where(ir.eq(result, high), low, result)  # Rounding may reach the bound, which is left out.


@composite
def normal(
    shape: Shape, dtype: dtypes.dtype, seed: Operand, mean: Operand, std: Operand, *, device: str
) -> Value:
    bits = _bits(shape, seed)
    more = _bits(shape, seed, 1) if dtype is dtypes.float64 else ir.shift_right(bits, 32)
    standard = ir.sqrt(-2 * ir.log1p(-_unit(bits, dtype))) * ir.cos(math.tau * _unit(more, dtype))
    return (standard * std + mean).to(dtype)


@composite
def integers(
    shape: Shape, dtype: dtypes.dtype, seed: Operand, low: Operand, span: Operand, *, device: str
) -> Value:
    return (ir.fmod(_bits(shape, seed) & (1 << 63) - 1, span) + low).to(dtype)


@composite
def bernoulli(shape: Shape, dtype: dtypes.dtype, seed: Operand, chance: Operand, *, device: str) -> Value:
    return (_unit(_bits(shape, seed), dtypes.float32) < chance).to(dtype)
