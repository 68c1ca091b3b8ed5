"""Keep the unsigned types past 8 bits, and the 8-bit floats, as integers of their width. Needs inlining.

Arithmetic has already widened them, so what is left is to move them and to write their casts out.
"""

from __future__ import annotations

from typing import NamedTuple

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.dtypes import CARRIERS, float32, int32, int64
from braze.ir.graph import Graph
from braze.ir.primitives.elementwise import BITCAST, CAST
from braze.ir.value import Kind, Value

NAN, INFINITY = float("nan"), float("inf")


class _Format(NamedTuple):
    mantissa: int  # Its bits.
    bias: int
    largest: int  # The code of the largest finite number.
    overflow: int  # The code that a larger one gets.
    nan: int


FORMATS = {
    "float8_e4m3fn": _Format(3, 7, 0x7E, 0x7E, 0x7F),
    "float8_e4m3fnuz": _Format(3, 8, 0x7F, 0x80, 0x80),
    "float8_e5m2": _Format(2, 15, 0x7B, 0x7C, 0x7F),
    "float8_e5m2fnuz": _Format(2, 16, 0x7F, 0x80, 0x80),
}


def carry_storage_types(graph: Graph) -> Graph:
    if not any(node.dtype in CARRIERS for node in (*graph.inputs, *graph.nodes)):
        return graph
    new: dict[Value, Value] = {}
    for node in dict.fromkeys((*graph.inputs, *graph.nodes)):
        new[node] = _rewritten(node, [new[operand] for operand in node.operands])
    inputs, outputs, checks = ([new[x] for x in own] for own in (graph.inputs, graph.outputs, graph.checks))
    return Graph(inputs, graph.numbers, outputs, checks)


def _rewritten(node: Value, operands: list[Value]) -> Value:
    carrier = CARRIERS.get(node.dtype, node.dtype)
    if node.primitive is CAST:
        return _encoded(_decoded(operands[0], node.operands[0].dtype, node.dtype), node.dtype)
    if node.primitive is BITCAST:
        return ir.bitcast(operands[0], carrier)
    if node.kind in (Kind.MATMUL, Kind.CONVOLUTION):
        operands = [_decoded(x, old.dtype, node.dtype) for x, old in zip(operands, node.operands)]
    if carrier is node.dtype:
        return node.with_operands(operands)
    return Value(node.primitive, operands, node.shape, carrier, **node.attributes)


def _decoded(x: Value, dtype: dtypes.dtype, wanted: dtypes.dtype) -> Value:
    """Return the number that a carrier stands for, in a type from which it casts rightly to `wanted`."""
    if dtype not in CARRIERS:
        return x
    if dtype is dtypes.uint64:
        # Halved with a sticky last bit, a large one rounds just as it would whole.
        halved = ((ir.shift_right(x, 1) & int(int64.highest)) | (x & 1)).to(dtypes.computed_in(wanted))
        return ir.where(x < 0, halved * 2, x.to(halved.dtype)) if wanted.is_floating_point else x
    if dtype.category == dtypes.INTEGER:
        return x.to(dtypes.computed_in(dtype)) & int(dtype.highest)
    code = x.to(int32)
    if dtype.name not in FORMATS:  # A bare exponent.
        bits = ir.where(ir.eq(code, 0), 1 << 22, ir.shift_left(code, 23))
        return ir.where(ir.eq(code, 0xFF), NAN, ir.bitcast(bits, float32))
    (mantissa, bias, largest, overflow, nan), size = FORMATS[dtype.name], code & 0x7F
    normal = ir.bitcast(ir.shift_left(size + ((127 - bias) << mantissa), 23 - mantissa), float32)
    value = ir.where(size < 1 << mantissa, size.to(float32) * 2.0 ** (1 - bias - mantissa), normal)
    value = ir.where(
        size > largest, ir.where(ir.eq(size, overflow), INFINITY, ir.full_like(value, NAN)), value
    )
    return ir.where(ir.eq(code, nan), NAN, ir.where(code > 0x7F, -value, value))


def _encoded(x: Value, dtype: dtypes.dtype) -> Value:
    if dtype not in CARRIERS:
        return x.to(dtype)
    if dtype.category == dtypes.INTEGER:
        if dtype is dtypes.uint64 and x.dtype.is_floating_point:
            x = ir.where(x.widened() >= 2.0**63, x.widened() - 2.0**64, x.widened())
        return x.to(int64).to(CARRIERS[dtype])
    x = x.to(float32)
    bits = ir.bitcast(x, int32)
    size = ir.minimum(bits & 0x7FFFFFFF, 0x7F800000)
    if dtype.name not in FORMATS:
        code = ir.minimum(ir.shift_right(size + (1 << 22), 23), 0xFF)
        return ir.where(size <= 1 << 22, 0, code).to(dtypes.uint8)
    mantissa, bias, largest, overflow, nan = FORMATS[dtype.name]
    dropped = 23 - mantissa
    rounded = ir.shift_right(size + (ir.shift_right(size, dropped) & 1) + ((1 << dropped - 1) - 1), dropped)
    subnormal = ir.round(ir.minimum(ir.abs(x), 1) * 2.0 ** (bias - 1 + mantissa)).to(int32)
    code = ir.where(ir.abs(x) < 2.0 ** (1 - bias), subnormal, rounded - ((127 - bias) << mantissa))
    code = ir.where(ir.ne(x, x), nan, ir.where(code > largest, overflow, code))
    # Where the code of minus zero is NaN, zero has no sign.
    negative = (bits < 0) & ir.ne(code, 0) if nan == 0x80 else bits < 0
    return ir.where(negative, code | 0x80, code).to(dtypes.uint8)
