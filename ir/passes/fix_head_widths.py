"""Require of a large attention that its heads keep their width, as its kernel needs."""

from __future__ import annotations

from braze.ir.graph import Graph
from braze.ir.passes.find_attention import WIDEST_HEAD
from braze.ir.primitives import elementwise
from braze.ir.primitives.reductions import MATMUL
from braze.ir.primitives.views import same_shape
from braze.ir.symbolic import hint

FEWEST_SCORES = 1 << 18


def fix_head_widths(graph: Graph) -> None:
    """Leave an equality in the scope of each width that is a symbol; the plan's builder then solves it."""
    powers = [x for x in graph.nodes if x.primitive is elementwise.exp and x.ndim >= 3]
    large = [x.shape for x in powers if hint(x.numel()) >= FEWEST_SCORES]
    for node in graph.nodes if large else ():
        if node.primitive is MATMUL:
            left = node.operands[0]
            for matrix, width in ((node, left.shape[-1]), (left, node.shape[-1])):
                narrow = hint(width) <= min(WIDEST_HEAD, hint(matrix.shape[-1]) // 2)
                if narrow and any(same_shape(matrix.shape, shape) for shape in large):
                    int(width)
