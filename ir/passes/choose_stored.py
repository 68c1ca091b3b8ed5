"""Choose the values that get a buffer; the rest are computed where they are used. Needs a simplified graph.

It errs toward storing, since fusion later removes each buffer that only one kernel touches.
"""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass

from braze.ir.graph import Graph
from braze.ir.primitives.attention import SCORES
from braze.ir.primitives.convolution import PATCHES
from braze.ir.primitives.markers import STORE
from braze.ir.primitives.sources import NUMBER, PARAMETER
from braze.ir.primitives.views import PERMUTE, RESHAPE
from braze.ir.symbolic import Shape, hint, same
from braze.ir.value import Kind, Value, in_order

INLINED_KINDS = (Kind.SOURCE, Kind.ELEMENTWISE, Kind.VIEW, Kind.PAD, Kind.GATHER, Kind.SCORES)
MOVABLE_KINDS = (Kind.ELEMENTWISE, Kind.PAD, Kind.GATHER, Kind.CONCAT, Kind.REDUCE, Kind.MIX)
# Caps on one expression, which bound compile time and register pressure.
MOST_OPERATIONS = 72
MOST_ARGUMENTS = 24
# A value with several users is computed in each if it costs no more than about one exp.
SHARED_COST = 16
# One that would not stay in the L2 cache may cost as much as writing and reading it would.
LARGE_BYTES, LARGE_SHARED_COST = 1 << 20, 44
# Work that a broadcast repeats, in element-instructions, past which a kernel of its own pays.
REPEATED_WORK = 1 << 23


@dataclass(frozen=True)
class Expression:
    """What computing a value inline takes."""

    cost: int
    operations: int
    sources: frozenset[Value]


def choose_stored(graph: Graph, outputs: list[Value], decodes: bool = False) -> dict[Value, bool]:
    """Return the stored values, and for each whether its layout is free rather than row-major.

    If the backend `decodes`, a product widens narrow weights as it reads them.
    """
    stored = {node for node in graph.nodes if node.kind not in INLINED_KINDS or node.primitive is PARAMETER}
    stored.update(outputs)
    row_major, tiles, decoded = set(outputs), set[Value](), set[Value]()
    for node in graph.nodes:
        if node.kind is Kind.SCORES or (
            node.kind is not Kind.ATTENTION and not tiles.isdisjoint(node.operands)
        ):
            tiles.add(node)
        for factor in _factors(node):
            source, free = _strided_source(factor, stored)
            if (
                decodes
                and node.kind is Kind.MATMUL
                and factor is not node.operands[0]
                and _is_decoded(factor, source)
            ):
                decoded.update(in_order([source]))
                continue
            while (
                source not in stored and source.attributes.get("matrices") and _keeps_matrices(factor, source)
            ):
                # Only the choice of matrix is read from memory, once for each batch of the product.
                stored.add(_strided_source(source.operands[1], stored)[0])
                source, free = _strided_source(factor := source.operands[0], stored)
            stored.add(source)
            row_major.update([] if free else [source])
        if node.kind in (Kind.HOST, Kind.ROUTINE):
            stored.update(node.operands)
            row_major.update(node.operands)
    uses: dict[Value, int] = {}
    repeats: dict[Value, int] = {}  # The most elements that one user computes it for.
    for node in reversed(graph.nodes):
        users = graph.users(node)
        seen_through = [user for user in users if user.kind is Kind.VIEW and user not in stored]
        uses[node] = len(users) + sum(uses[user] - 1 for user in seen_through)
        spreading = [user for user in users if user.kind in (Kind.VIEW, Kind.GATHER)]
        counts = [hint(user.numel()) for user in spreading] + [repeats[user] for user in seen_through]
        repeats[node] = max(counts, default=0)

    inline: dict[Value, Expression] = {}
    for node in graph.nodes:
        if node.kind in (Kind.UPDATE, Kind.SCATTER):
            # What reads the base is computed first, which frees the base to be written in place.
            base = inline[node.operands[0]].sources
            stored.update(x for x in node.operands[1:] if _loads(base & inline[x].sources))
        if node in tiles:
            inline[node] = Expression(0, 1, frozenset())
        elif node not in stored:
            parts = [inline[operand] for operand in dict.fromkeys(node.operands)]
            own = Expression(
                sum(part.cost for part in parts) + node.primitive.cost,
                sum(part.operations for part in parts) + 1,
                frozenset([node] if node.primitive is NUMBER else []).union(
                    *(part.sources for part in parts)
                ),
            )
            if not node.shape and not _loads(own.sources):
                own = Expression(0, own.operations, own.sources)  # Computed once, ahead of the loops.
            inline[node] = own
            if node not in decoded and _worth_storing(node, own, uses[node], repeats[node]):
                stored.add(node)
        if node in stored:
            inline[node] = Expression(0, 1, frozenset([node]))
    return {node: node not in row_major and _may_move(node) for node in stored}


def _may_move(node: Value) -> bool:
    return node.kind in MOVABLE_KINDS or (node.primitive is STORE and not node.attributes["row_major"])


def _factors(node: Value) -> tuple[Value, ...]:
    """Return the operands that a matrix product reads from memory."""
    if node.kind is Kind.ATTENTION:
        return node.operands[1::2]
    return node.operands[:2] if node.kind is Kind.MATMUL or node.primitive is SCORES else ()


def _loads(sources: frozenset[Value]) -> list[Value]:
    return [source for source in sources if source.primitive is not NUMBER]


def _bytes(node: Value) -> int:
    return hint(node.numel()) * node.dtype.itemsize


def _worth_storing(node: Value, expression: Expression, uses: int, repeats: int) -> bool:
    if node.kind is Kind.VIEW:
        return expression.operations > 2 * MOST_OPERATIONS
    if expression.operations > MOST_OPERATIONS or len(expression.sources) > MOST_ARGUMENTS:
        return True
    loads = _loads(expression.sources)
    if not loads and not node.dtype.is_floating_point:
        return False
    if expression.cost > 3 and expression.cost * (repeats - hint(node.numel())) > REPEATED_WORK:
        return True
    if uses > 1:
        read = sum(min(_bytes(source), hint(node.numel()) * source.dtype.itemsize) for source in loads)
        return expression.cost > (LARGE_SHARED_COST if _bytes(node) >= LARGE_BYTES else SHARED_COST) or (
            read > 1.5 * hint(node.numel()) * max(node.dtype.itemsize, 4) and bool(node.shape)
        )
    return False


def _only_splits(old: Shape, new: Shape) -> bool:
    """Whether a reshape joins no dimensions, so that whatever had strides still has."""
    ends = list(itertools.accumulate(new, operator.mul, initial=1))
    return all(any(same(end, x) for x in ends) for end in itertools.accumulate(old, operator.mul))


def _is_decoded(factor: Value, source: Value) -> bool:
    """Whether a right operand is the transpose of cheap work on far smaller inputs, such as bytes."""
    if factor.ndim != 2 or factor.primitive is not PERMUTE or source.kind is not Kind.ELEMENTWISE:
        return False
    cheap = (Kind.SOURCE, Kind.ELEMENTWISE, Kind.VIEW)
    nodes = in_order([source], lambda node: node.kind not in cheap)
    inputs = [node for node in nodes if node.primitive is PARAMETER]
    if any(node.kind not in cheap for node in nodes) or sum(x.primitive.cost for x in nodes) > SHARED_COST:
        return False
    return any(x.dtype.itemsize == 1 for x in inputs) and 4 * sum(map(_bytes, inputs)) <= 3 * _bytes(source)


def _keeps_matrices(view: Value, source: Value) -> bool:
    """Whether a view's matrices are those of its source, or their transposes."""
    while view is not source and view.primitive is PERMUTE and view.attributes["order"][0] == 0:
        view = view.operands[0]
    return view is source


def _strided_source(operand: Value, stored: set[Value]) -> tuple[Value, bool]:
    """Return the value to store so that a matmul can read `operand` in place, and if any layout will do."""
    regrouped = windowed = False
    while operand not in stored and operand.kind is Kind.VIEW:
        source = operand.operands[0]
        windowed |= operand.primitive is PATCHES
        if operand.primitive is RESHAPE:
            regrouped |= not _only_splits(source.shape, operand.shape)
        elif regrouped:
            break
        operand = source
    return operand, windowed and not regrouped
