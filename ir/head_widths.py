"""Find the sizes that must stay constants for a large attention to get its kernel."""

from __future__ import annotations

from collections.abc import Iterator

from braze.ir.graph import Graph
from braze.ir.primitives import elementwise
from braze.ir.primitives.attention import WIDEST_HEAD
from braze.ir.primitives.reductions import MATMUL
from braze.ir.primitives.views import same_shape
from braze.ir.symbolic import Index, hint

FEWEST_SCORES = 1 << 18


def head_widths(graph: Graph) -> Iterator[Index]:
    """Judge by shapes alone: `find_attention` only sees attention once these sizes are constants."""
    powers = [x for x in graph.nodes if x.primitive is elementwise.exp and x.ndim >= 3]
    large = [x.shape for x in powers if hint(x.numel()) >= FEWEST_SCORES]
    for node in graph.nodes if large else ():
        if node.primitive is MATMUL:
            left = node.operands[0]
            for matrix, width in ((node, left.shape[-1]), (left, node.shape[-1])):
                narrow = hint(width) <= min(WIDEST_HEAD, hint(matrix.shape[-1]) // 2)
                if narrow and any(same_shape(matrix.shape, shape) for shape in large):
                    yield width
