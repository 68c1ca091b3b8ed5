"""Pad the rows of a large product's factors, where only aligned rows load quickly. Needs a simplified graph.

A factor that is computed within the plan is written padded in the first place. Any other is copied.
"""

from __future__ import annotations

import braze.ir as ir
from braze.ir import Value
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.primitives.convolution import is_patches
from braze.ir.primitives.markers import store
from braze.ir.primitives.reductions import MATMUL
from braze.ir.primitives.views import PERMUTE, RESHAPE
from braze.ir.symbolic import hint
from braze.ir.value import Kind

# A copy pays once each element is used this often, in a product of this many multiply-adds.
FEWEST_USES, LEAST_WORK = 128, 1 << 26


def align_factors(graph: Graph, hardware: Hardware) -> Graph:
    if (vector := hardware.aligned_elements) is None:
        return graph
    padded: dict[Value, Value] = {}
    for node in [x for x in graph.nodes if x.primitive is MATMUL]:
        if hint(node.numel() * node.operands[0].shape[-1]) < LEAST_WORK or any(
            map(is_patches, node.operands)
        ):
            continue
        for factor, uses in dict(zip(node.operands, (node.shape[-1], node.shape[-2]))).items():
            source = factor.operands[0] if factor.primitive is PERMUTE else factor
            # The rows of a slice or a broadcast lie as those of its source do.
            if hint(uses) < FEWEST_USES or (source.kind is Kind.VIEW and source.primitive is not RESHAPE):
                continue
            if source.shape[-1] % (16 // source.dtype.itemsize) == 0:
                continue
            if source not in padded:
                widths = [*[(0, 0)] * (source.ndim - 1), (0, -source.shape[-1] % vector)]
                whole = store(ir.pad(source, widths), row_major=True)
                padded[source] = whole.narrow(source.ndim - 1, 0, source.shape[-1])
            new = padded[source] if factor is source else factor.with_operands([padded[source]])
            graph.replace(factor, new, [node])
    return graph
