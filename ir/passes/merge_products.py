"""Turn a sum of many shallow products into one deep product. Needs a simplified graph.

The gradient of a recurrence's weight is such a sum, with a term for each step, and its bias's is a like sum
of reductions. One product writes the result once, where each term would read and write all of it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import braze.ir as ir
from braze.ir import Value
from braze.ir.graph import Graph
from braze.ir.passes.simplify import simplify
from braze.ir.primitives import elementwise, views
from braze.ir.primitives.reductions import MATMUL, REDUCE, product_of
from braze.ir.symbolic import hint

FEWEST_TERMS = 3
# Deeper products are efficient as they are, and joining their operands would only take memory.
DEEPEST_TERM = 128


def merge_products(graph: Graph) -> Graph:
    if sum(node.primitive is MATMUL for node in graph.nodes) < FEWEST_TERMS:
        return graph

    def is_inner_sum(node: Value) -> bool:
        alone = node.primitive is elementwise.add and graph.use_count(node) == 1
        return alone and any(user.primitive is elementwise.add for user in graph.users(node))

    merged = False
    for node in graph.nodes:
        if node.primitive is not elementwise.add or node.ndim > 2 or is_inner_sum(node):
            continue
        kinds: dict[Hashable, list[Value]] = {}
        stack = list(node.operands)
        while stack:
            if is_inner_sum(term := stack.pop()):
                stack += term.operands
            else:
                kinds.setdefault(_kind(term) if graph.use_count(term) == 1 else None, []).append(term)
        if mergeable := [kind for kind, own in kinds.items() if kind and len(own) >= FEWEST_TERMS]:
            terms = [x for kind, own in kinds.items() for x in ([_merged(own)] if kind in mergeable else own)]
            graph.replace(node, sum(terms[1:], terms[0]))
            merged = True
    return simplify(graph) if merged else graph


def _column_sum(term: Value) -> Value | None:
    """Return the matrix whose rows `term` adds up, if that is what it does."""
    fold = term.operands[0] if term.primitive is views.RESHAPE else term
    sums = fold.primitive is REDUCE and fold.attributes == {"combine": "sum", "dims": (0,)}
    return fold.operands[0] if sums and fold.ndim == 2 else None


def _kind(term: Value) -> Hashable:
    """Terms of one kind can be merged. None is no kind."""
    if term.primitive is MATMUL and hint(term.operands[1].shape[0]) <= DEEPEST_TERM:
        return MATMUL, term.operands[0].dtype
    matrix = _column_sum(term)
    return REDUCE if matrix is not None and hint(matrix.shape[0]) <= DEEPEST_TERM else None


def _merged(terms: Sequence[Value]) -> Value:
    if terms[0].primitive is MATMUL:
        lefts, rights = [term.operands[0].mT for term in terms], [term.operands[1] for term in terms]
        return product_of(ir.concat(lefts, 0).mT, ir.concat(rights, 0))
    matrices = [matrix for matrix in map(_column_sum, terms) if matrix is not None]
    return ir.concat(matrices, 0).sum(0).reshape(terms[0].shape)
