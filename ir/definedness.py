"""Which primitives are defined for the types that kernels lack, so that a call can refuse the rest."""

from __future__ import annotations

from collections.abc import Iterable

from braze.ir import dtypes
from braze.ir.complex_functions import FUNCTIONS
from braze.ir.value import Kind, Value

# What gives the same bits whether or not an integer has a sign.
BLIND_TO_SIGN = {
    "add", "sub", "mul", "neg", "eq", "ne", "where", "bitwise_and", "bitwise_or", "bitwise_xor",
    "bitwise_not", "shift_left",
}  # fmt: skip
NATIVE = frozenset(dtypes.ALL)


def require_defined(nodes: Iterable[Value]) -> None:
    for node in nodes:
        for operand in node.operands:
            if operand.dtype not in NATIVE and not _is_defined(node, operand.dtype):
                what = node.attributes.get("combine") or node.attributes.get("name") or node.primitive.name
                raise NotImplementedError(f"not implemented for {operand.dtype}, which has no {what!r}")


def _is_defined(node: Value, dtype: dtypes.dtype) -> bool:
    name, combine = node.primitive.name, node.attributes.get("combine")
    if node.kind is Kind.ELEMENTWISE:
        known = FUNCTIONS if dtype.is_complex else BLIND_TO_SIGN
        return name in known or name == "cast" or (name == "bitcast" and not dtype.is_complex)
    if node.kind in (Kind.HOST, Kind.ROUTINE):
        return node.kind is Kind.HOST and dtype.is_complex
    return combine is None or (combine in ("sum", "prod") and dtype not in dtypes.FLOAT8)
