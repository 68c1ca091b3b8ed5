"""Lay out once a matrix that many products read, in the panels of the CPU's matmul. Needs a simplified graph.

A weight that stays the same between runs, as in inference, is packed ahead of the plan and becomes a further
input. One that several products of the plan share, as in a recurrence, is packed within it.
"""

from __future__ import annotations

from collections.abc import Sequence

import braze.ir as ir
from braze.ir import Value
from braze.ir.graph import Graph, Preparation
from braze.ir.hardware import Hardware
from braze.ir.primitives.convolution import is_patches
from braze.ir.primitives.markers import store
from braze.ir.primitives.reductions import MATMUL, from_panels
from braze.ir.primitives.sources import NUMBER, PARAMETER, parameter
from braze.ir.symbolic import hint
from braze.ir.value import Kind, in_order

# Past this many rows, packing within the product costs under 2% of it.
MOST_ROWS = 1024
FEWEST_SHARERS = 3
# A packed weight may be this many times the size of the weight, which leaves out broadcast ones.
MOST_GROWTH = 6
# If a plan's weights are larger, a second copy would cost more than it gains: they are read where they lie.
MOST_COPIED_BYTES = 8 << 20


def pack_weights(graph: Graph, donated: Sequence[int], hardware: Hardware) -> Graph:
    """A device with no `panel` packs nothing."""
    if (panel := hardware.panel) is None:
        return graph
    products = [
        x for x in graph.nodes if _gains(x, panel) and x.operands[1].dtype.name not in hardware.narrow_dots
    ]
    if not products:
        return graph
    weights = {x: i for i, x in enumerate(graph.inputs) if x.attributes.get("is_weight") and i not in donated}
    origins = _sole_origins(graph) if weights else {}
    sharers: dict[Value, list[Value]] = {}
    for node in products:
        sharers.setdefault(node.operands[1], []).append(node)
    plain = [right for right in sharers if origins.get(right) in weights and _is_view_of_input(right)]
    if sum(hint(right.numel()) * right.dtype.itemsize for right in plain) > MOST_COPIED_BYTES:
        origins |= dict.fromkeys(plain)
    for right, users in sharers.items():
        weight = origins.get(right)
        if weight in weights and hint(right.numel()) <= MOST_GROWTH * hint(weight.numel()):
            preparation = Preparation(weights[weight], Graph([weight], (), [_panels(right, panel)]).copy())
            packed = parameter(preparation.graph.outputs[0].shape, right.dtype)
            graph.inputs, graph.preparations = (*graph.inputs, packed), (*graph.preparations, preparation)
        elif len(users) >= FEWEST_SHARERS:
            packed = store(_panels(right, panel), True)
        else:
            continue
        graph.replace(right, from_panels(packed, right.shape), users)
    return graph


def _gains(node: Value, panel: int) -> bool:
    if node.primitive is not MATMUL or node.dtype is not ir.dtypes.float32:
        return False
    left, right = node.operands
    fixed = all(isinstance(extent, int) for extent in right.shape)
    narrow = any(x.primitive is PARAMETER and x.dtype.itemsize == 1 for x in in_order([right], _is_costly))
    suits = fixed and not narrow and left is not right and not is_patches(right)
    return suits and right.shape[-1] >= panel and hint(left.shape[-2]) <= MOST_ROWS


def _is_view_of_input(node: Value) -> bool:
    while node.kind is Kind.VIEW:
        node = node.operands[0]
    return node.primitive is PARAMETER


def _is_costly(node: Value) -> bool:
    return node.kind not in (Kind.ELEMENTWISE, Kind.VIEW)


def _sole_origins(graph: Graph) -> dict[Value, Value | None]:
    """Map each value that depends on an input to that input, or to None if it depends on more."""
    origins: dict[Value, Value | None] = {}
    for node in graph.nodes:
        found = {origins[operand] for operand in node.operands if operand in origins}
        sized = not all(isinstance(x, int) for x in node.shape) or isinstance(
            node.attributes.get("value"), ir.symbolic.Expr
        )
        if sized or node.primitive is NUMBER or node.kind in (Kind.HOST, Kind.ROUTINE) or len(found) > 1:
            origins[node] = None
        elif found or node.primitive is PARAMETER:
            origins[node] = found.pop() if found else node
    return origins


def _panels(matrix: Value, panel: int) -> Value:
    """Turn [..., depth, column] into [..., panel, depth, column of the panel]."""
    *lead, depth, columns = matrix.shape
    padded = ir.pad(matrix, [*[(0, 0)] * (len(lead) + 1), (0, -columns % panel)])
    return padded.reshape((*lead, depth, -(-columns // panel), panel)).transpose(-3, -2)
