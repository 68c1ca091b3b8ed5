"""Keep the score matrix of attention out of memory. Needs a simplified graph."""

from __future__ import annotations

import math
from dataclasses import replace

import braze.ir as ir
from braze.ir import Value
from braze.ir.attention_regions import Product, Region, regions
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.primitives import elementwise, views
from braze.ir.primitives.attention import ATTENTION, OVER_KEYS, SCORES
from braze.ir.primitives.markers import several
from braze.ir.primitives.reductions import MATMUL, REDUCE
from braze.ir.primitives.sources import CONSTANT
from braze.ir.value import Kind, in_order


def find_attention(graph: Graph, hardware: Hardware) -> Graph:
    """Give one kernel to the products of a region that wait for equally many others: none needs another."""
    found = [region for region in regions(graph) if all(isinstance(width, int) for width in region.widths)]
    found = [region for region in found if _fits(region, hardware)]
    # One region's result may look like another's scores. Only one kernel can have that product.
    taken = {x.node for region in found for x in region.products}
    found = [region for region in found if taken.isdisjoint(region.tiles)]
    owner = {x.node: (number, x) for number, region in enumerate(found) for x in region.products}
    stage: dict[Value, int] = {}
    batches: dict[tuple[int, int], list[Product]] = {}
    for node in graph.nodes if owner else ():
        stage[node] = max((stage[x] for x in node.operands), default=0) + (node in owner)
        if node in owner:
            batches.setdefault((stage[node], owner[node][0]), []).append(owner[node][1])

    results: dict[Value, Value] = {}
    for (_, number), products in sorted(batches.items(), key=lambda item: item[0]):
        tiles = found[number].tiles
        inside = in_order([x.tile for x in products], lambda x: x not in tiles)  # noqa: B023
        # A factor may be the result of an earlier kernel.
        products = [replace(x, factor=results.get(x.factor, x.factor)) for x in products]
        for product, result in _attention([x for x in inside if x in tiles], products).items():
            graph.replace(product, results.setdefault(product, result))
    return graph


def _fits(region: Region, hardware: Hardware) -> bool:
    width = 1 << (max(map(int, region.widths)) - 1).bit_length()
    return width * region.products[0].factor.dtype.itemsize <= (hardware.widest_head_bytes or math.inf)


def _attention(tiles: list[Value], products: list[Product]) -> dict[Value, Value]:
    live, own = _live(tiles, products), dict[Value, Value]()
    for node in tiles:
        operands = [own.get(x, x) for x in node.operands]
        if node.primitive is MATMUL:
            own[node] = Value(SCORES, [*operands, live], node.shape, node.dtype)
        else:
            primitive = OVER_KEYS if node.primitive is REDUCE else node.primitive
            own[node] = Value(primitive, operands, node.shape, node.dtype, **node.attributes)
    operands, types = [], []
    for x in products:
        operands += [own[x.tile], _transposed(x.factor) if x.turned else x.factor]
        types.append(((x.node.mT if x.turned else x.node).shape, x.node.dtype))
    results = several(ATTENTION, operands, types, transposed=tuple(x.transposed for x in products))
    return {x.node: result.mT if x.turned else result for x, result in zip(products, results)}


def _transposed(node: Value) -> Value:
    if node.primitive is not views.PERMUTE:
        return node.mT
    *lead, rows, columns = node.attributes["order"]
    return node.operands[0].permute((*lead, columns, rows))


def _uniform(node: Value) -> float | None:
    node = node.operands[0] if node.primitive is views.EXPAND else node
    value = node.attributes["value"] if node.primitive is CONSTANT else None
    return value if isinstance(value, (int, float)) else None


def _live(tiles: list[Value], products: list[Product]) -> Value:
    """Return where the scores matter: everywhere, but for what a mask of minus infinity hides."""
    inside, live = set(tiles), ir.full(products[0].tile.shape, True, ir.dtypes.bool_)
    for node in tiles:
        outside = [x for x in node.operands if x not in inside]
        if not views.same_shape(node.shape, live.shape):
            continue
        if node.primitive is elementwise.add and outside and node.dtype.is_floating_point:
            hidden = ir.eq(outside[0], -math.inf)
        elif node.primitive is elementwise.WHERE and len(outside) == 2 and outside[0] is node.operands[0]:
            choice = outside[0]
            hidden = choice if outside[1] is node.operands[1] else ~choice
            hidden = hidden if _uniform(outside[1]) == -math.inf else hidden & ir.eq(outside[1], -math.inf)
        else:
            continue
        if _vanishes(tiles, products, node):
            live = ~hidden if _uniform(live) else live & ~hidden
    return live


def _vanishes(tiles: list[Value], products: list[Product], masked: Value) -> bool:
    """Whether an element at which `masked` is minus infinity adds nothing to any reduction or product."""
    known: dict[Value, float | None] = {masked: -math.inf}
    for node in tiles:
        name, values = node.primitive.name, [known.get(x, _uniform(x)) for x in node.operands]
        if node.primitive is REDUCE:
            if values[0] != {"sum": 0, "max": -math.inf}.get(node.attributes["combine"], math.nan):
                return False
        elif node is masked or node.kind is not Kind.ELEMENTWISE:
            continue
        elif name == "cast" and node.dtype.is_floating_point and node.operands[0].dtype.is_floating_point:
            known[node] = values[0]
        elif (name == "add" and -math.inf in values) or (name == "sub" and values[0] == -math.inf):
            known[node] = -math.inf
        elif values[0] == {"exp": -math.inf, "div": 0, "neg": 0}.get(name, math.nan) or (
            name == "mul" and 0 in values
        ):
            known[node] = 0
        elif name == "where" and values[1] == values[2]:
            known[node] = values[1]
    return all(known.get(product.tile) == 0 for product in products)
