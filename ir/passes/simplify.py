"""Drop markers, fold views and merge duplicates. Needs an inlined graph.

Every rewrite keeps NaN, infinity, signed zero, integer wrap-around and the rounding of casts.
"""

from __future__ import annotations

from collections.abc import Hashable

from braze.ir import dtypes
from braze.ir.graph import Graph
from braze.ir.primitives import elementwise, views
from braze.ir.primitives.markers import DETACH, OVERRIDE, PICK
from braze.ir.primitives.reductions import MATMUL, product_of
from braze.ir.primitives.sources import CONSTANT, NUMBER, PARAMETER, full
from braze.ir.symbolic import same
from braze.ir.value import Kind, Value


def simplify(graph: Graph) -> Graph:
    known: dict[Hashable, Value] = {}
    settled: set[Value] = set()

    def settle(node: Value) -> Value:
        if node in settled or node.primitive in (PARAMETER, NUMBER):
            return node
        # A rewrite makes a few fresh nodes at most, so this recursion stays shallow.
        node = node.with_operands([settle(operand) for operand in node.operands])
        simpler = _rewrite(node)
        node = known.setdefault(_identity(node), node) if simpler is node else settle(simpler)
        settled.add(node)
        return node

    return graph.rewrite(settle)


def _identity(node: Value) -> Hashable:
    attributes = node.attributes
    if node.primitive is CONSTANT:
        return node.dtype, repr(attributes["value"])  # The text tells 0.0 from -0.0.
    if node.kind is Kind.CHECK:
        return node.operands
    return node.primitive, node.operands, node.shape, node.dtype, *attributes.values()


def _is_one(node: Value) -> bool:
    node = node.operands[0] if node.primitive is views.EXPAND else node
    return node.primitive is CONSTANT and repr(node.attributes["value"]) in ("1", "1.0")


def _holds_exactly(wide: dtypes.dtype, narrow: dtypes.dtype) -> bool:
    return wide.category == narrow.category and wide.itemsize > narrow.itemsize


def _rewrite(node: Value) -> Value:
    primitive = node.primitive
    if not node.operands or "results" in node.attributes or node.kind is Kind.CHECK:
        return node
    first = node.operands[0]
    if primitive is DETACH:
        return first
    if primitive is PICK:
        return first.operands[node.attributes["position"]] if first.primitive is OVERRIDE else node
    if any(same(extent, 0) for extent in node.shape):
        return (
            node
            if primitive is views.EXPAND and first.primitive is CONSTANT
            else full(node.shape, 0, node.dtype)
        )
    if node.kind in (Kind.SCATTER, Kind.UPDATE) and same(node.operands[1].numel(), 0):
        return first
    if node.kind is Kind.PAD and same(first.numel(), 0):
        return node.operands[1].expand(node.shape)
    if primitive is MATMUL:
        if node.attributes:
            return product_of(*node.operands)  # Its hint to autodiff must not keep duplicates apart.
        return _simplify_product(node, *node.operands)
    if node.kind is Kind.VIEW:
        return _simplify_view(node, first)
    if primitive is elementwise.CAST:
        if first.dtype is node.dtype:
            return first
        if first.primitive is elementwise.CAST and _holds_exactly(first.dtype, first.operands[0].dtype):
            return first.operands[0].to(node.dtype)
        if first.primitive is CONSTANT and isinstance(first.attributes["value"], (int, float)):
            return first.to(node.dtype)
    if primitive in (elementwise.mul, elementwise.div) and _is_one(node.operands[1]):
        return first
    if primitive is elementwise.mul and _is_one(first):
        return node.operands[1]
    if node.kind is Kind.ELEMENTWISE and all(_is_uniform(operand) for operand in node.operands):
        # Compute once, then broadcast.
        return Value(primitive, [x.operands[0] for x in node.operands], (), node.dtype).expand(node.shape)
    return node


def _is_uniform(node: Value) -> bool:
    return node.primitive is views.EXPAND and node.operands[0].ndim == 0


def _simplify_view(node: Value, source: Value) -> Value:
    if _is_uniform(source):
        return source.operands[0].expand(node.shape)
    if node.primitive is views.RESHAPE and source.ndim == 0:
        return source.expand(node.shape)
    if node.primitive is views.PERMUTE:
        order = node.attributes["order"]
        if source.primitive is views.PERMUTE:
            return source.operands[0].permute([source.attributes["order"][dim] for dim in order])
        if source.primitive is MATMUL and order == (*range(node.ndim - 2), node.ndim - 1, node.ndim - 2):
            # A weight's gradient is then written in the weight's own layout.
            return product_of(source.operands[1].mT, source.operands[0].mT)
    elif source.primitive is node.primitive and node.primitive in (views.RESHAPE, views.EXPAND):
        inner = source.operands[0]
        return inner.reshape(node.shape) if node.primitive is views.RESHAPE else inner.expand(node.shape)
    return node


def _simplify_product(node: Value, left: Value, right: Value) -> Value:
    """Leave to the matmul kernel only what its tiles suit; the rest is a reduction, which fuses freely."""
    sizes = (left.shape[-2], left.shape[-1], right.shape[-1])
    # A size that is derived from others, as by `view(-1, n)`, may be 1 though no symbol is.
    if left.dtype.is_floating_point and not any(same(size, 0) or size == 1 for size in sizes):
        return node
    return (left.widened().unsqueeze(-1) * right.widened().unsqueeze(-3)).sum(-2)
