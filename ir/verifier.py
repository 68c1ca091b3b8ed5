"""The invariants that passes rely on."""

from __future__ import annotations

from braze.ir import dtypes
from braze.ir.graph import Graph
from braze.ir.primitives.elementwise import WHERE, Elementwise
from braze.ir.primitives.sources import NUMBER, PARAMETER
from braze.ir.symbolic import hint
from braze.ir.value import Kind, Value

KEEP_DTYPE = (
    Kind.VIEW,
    Kind.GATHER,
    Kind.PAD,
    Kind.UPDATE,
    Kind.SCATTER,
    Kind.REDUCE,
    Kind.SCAN,
    Kind.CONCAT,
)


class CompilerError(Exception):
    """A fault in braze itself, as opposed to one in the user's program."""


def _extents(node: Value) -> list[int]:
    return [hint(extent) for extent in node.shape]


def _fault(node: Value, declared: set[Value]) -> str | None:
    operands = node.operands
    if node.primitive in (PARAMETER, NUMBER) and node not in declared:
        return "is not an input of the graph"
    if any(extent < 0 for extent in _extents(node)):
        return "has a negative size"
    if node.kind is Kind.ELEMENTWISE and any(_extents(operand) != _extents(node) for operand in operands):
        return "has an operand of another shape"
    if node.kind in KEEP_DTYPE and operands[0].dtype is not node.dtype:
        return "changes the dtype"
    if isinstance(node.primitive, Elementwise) and operands[0].dtype.is_half:
        return "computes in a half type"
    alike = isinstance(node.primitive, Elementwise) or node.kind in (Kind.CONCAT, Kind.MATMUL)
    if (alike or node.primitive is WHERE) and len({x.dtype for x in operands[not alike :]}) > 1:
        return "mixes dtypes"
    if node.kind is Kind.MATMUL and _extents(operands[0])[-1] != _extents(operands[1])[-2]:
        return "has inner sizes that differ"
    if node.kind is Kind.GATHER and [x.dtype for x in operands[1:]] != [dtypes.int64] * operands[0].ndim:
        return "needs one int64 index for each dimension"
    return None


def verify(graph: Graph, after: str) -> None:
    declared = {*graph.inputs, *graph.numbers}
    for node in graph.nodes:
        if fault := _fault(node, declared):
            raise CompilerError(f"after the {after} pass, {node} of {list(node.operands)} {fault}")
