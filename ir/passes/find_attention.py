"""Keep the score matrix of attention out of memory. Needs a simplified graph.

Attention is any stretch that starts at shallow matrix products, goes on elementwise and through
reductions over the last dimension, and ends in further products. That covers the library's function,
what users write by hand, and the backward pass of both, which computes the scores again.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import braze.ir as ir
from braze.ir import Value
from braze.ir.graph import Graph
from braze.ir.primitives import elementwise, views
from braze.ir.primitives.attention import ATTENTION, OVER_KEYS, SCORES, WIDEST_HEAD
from braze.ir.primitives.convolution import is_patches
from braze.ir.primitives.markers import several
from braze.ir.primitives.reductions import MATMUL, REDUCE
from braze.ir.primitives.sources import CONSTANT
from braze.ir.value import Kind, in_order

MOST_OPERATIONS = 96
MOST_ORIGINS = 4


@dataclass(frozen=True)
class _Product:
    """A matmul that reads a tile: `tile @ factor`, with the tile `transposed` or the result `turned`."""

    node: Value
    tile: Value
    factor: Value
    transposed: bool
    turned: bool


def find_attention(graph: Graph) -> Graph:
    starts = [x for x in graph.nodes if _is_over_keys(x)]
    if not starts or all(x.primitive is not MATMUL for x in graph.nodes):
        return graph
    # The shallow products that each value comes from, row by row. More than a few mean no attention.
    origins: dict[Value, list[Value]] = {}
    for node in graph.nodes:
        inherited = [x for operand in node.operands for x in origins[operand]] if _keeps_rows(node) else []
        origins[node] = [node] if _is_shallow(node) else list(dict.fromkeys(inherited))[:MOST_ORIGINS]
    seen: set[Value] = set()
    regions = [region for start in starts if (region := _region(graph, start, origins, seen))]
    return _rewritten(graph, regions) if regions else graph


def _is_over_keys(node: Value) -> bool:
    return node.primitive is REDUCE and node.ndim >= 2 and node.attributes["dims"] == (node.ndim - 1,)


def _is_transpose(node: Value) -> bool:
    last = node.ndim - 1
    return node.primitive is views.PERMUTE and node.attributes["order"] == (*range(last - 1), last, last - 1)


def _keeps_rows(node: Value) -> bool:
    """Whether each row of a node's result depends on just that row of its operands."""
    if node.primitive is views.EXPAND:
        return views.same_shape(node.shape[:-1], node.operands[0].shape[:-1])
    return node.kind is Kind.ELEMENTWISE or _is_over_keys(node)


def _is_shallow(node: Value) -> bool:
    if node.primitive is not MATMUL or any(map(is_patches, node.operands)):
        return False
    depth = node.operands[0].shape[-1]
    return isinstance(depth, int) and depth <= WIDEST_HEAD


def _region(
    graph: Graph, start: Value, origins: dict[Value, list[Value]], seen: set[Value]
) -> tuple[set[Value], list[_Product]] | None:
    """Return the tiles connected to a reduction and the products that read them, if nothing else does."""
    shape = start.operands[0].shape
    tiles: set[Value] = set()
    products: dict[Value, _Product] = {}
    stack = [start] if origins[start] else []
    while stack:
        if (node := stack.pop()) in tiles:
            continue
        fits = views.same_shape(node.shape, shape) or views.same_shape(node.shape, start.shape)
        if node in seen or not fits or len(tiles) > MOST_OPERATIONS:
            return None
        tiles.add(node)
        seen.add(node)
        stack += origins[node]
        for user in graph.users(node):
            if _keeps_rows(user):
                stack.append(user)
                continue
            if user in graph.outputs and _is_transpose(user):
                return None
            for reader in graph.users(user) if _is_transpose(user) else [user]:
                product = _product(reader, user if _is_transpose(user) else node, node)
                if product is None or products.setdefault(reader, product) != product:
                    return None
    operands = [x for node in tiles if node.primitive is MATMUL for x in node.operands]
    operands += [product.factor for product in products.values()]
    closed = tiles.isdisjoint([*graph.outputs, *graph.checks, *products, *operands])
    one_type = len({x.dtype for x in [*products, *tiles] if x.primitive is MATMUL}) == 1
    whole = one_type and all(views.same_shape(product.tile.shape, shape) for product in products.values())
    return (tiles, list(products.values())) if closed and whole and products else None


def _product(node: Value, operand: Value, tile: Value) -> _Product | None:
    if node.primitive is not MATMUL or node.operands[0] is node.operands[1]:
        return None
    left, right = node.operands
    turned = right is operand
    other = left if turned else right
    if is_patches(other):
        return None
    width = node.shape[-2 if turned else -1]
    if not isinstance(width, int) or width > WIDEST_HEAD:
        return None
    return _Product(node, tile, other, (operand is not tile) != turned, turned)


def _rewritten(graph: Graph, regions: Sequence[tuple[set[Value], list[_Product]]]) -> Graph:
    """Give one kernel to the products of a region that wait for equally many others: none needs another."""
    owner = {product.node: (number, product) for number, own in enumerate(regions) for product in own[1]}
    stage: dict[Value, int] = {}
    batches: dict[tuple[int, int], list[_Product]] = {}
    for node in graph.nodes:
        stage[node] = max((stage[x] for x in node.operands), default=0) + (node in owner)
        if node in owner:
            batches.setdefault((stage[node], owner[node][0]), []).append(owner[node][1])

    new: dict[Value, Value] = {}

    def rebuilt(roots: Iterable[Value]) -> list[Value]:
        roots = list(roots)
        for node in in_order(roots, new.__contains__):
            if node not in new:
                new[node] = node.with_operands([new[operand] for operand in node.operands])
        return [new[root] for root in roots]

    for (_, number), products in sorted(batches.items(), key=lambda item: item[0]):
        tiles = regions[number][0]
        inside = in_order([x.tile for x in products], lambda x: x not in tiles)  # noqa: B023
        rebuilt([*(x for x in inside if x not in tiles), *(x.factor for x in products)])
        new.update(_attention([x for x in inside if x in tiles], products, new))
    return Graph(graph.inputs, graph.numbers, rebuilt(graph.outputs), rebuilt(graph.checks))


def _attention(tiles: list[Value], products: list[_Product], new: dict[Value, Value]) -> dict[Value, Value]:
    live, own = _live(tiles, products, new), dict[Value, Value]()
    for node in tiles:
        operands = [own[x] if x in own else new[x] for x in node.operands]
        if node.primitive is MATMUL:
            own[node] = Value(SCORES, [*operands, live], node.shape, node.dtype)
        else:
            primitive = OVER_KEYS if node.primitive is REDUCE else node.primitive
            own[node] = Value(primitive, operands, node.shape, node.dtype, **node.attributes)
    operands, types = [], []
    for x in products:
        operands += [own[x.tile], _transposed(new[x.factor]) if x.turned else new[x.factor]]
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


def _live(tiles: list[Value], products: list[_Product], new: dict[Value, Value]) -> Value:
    """Return where the scores matter: everywhere, but for what a mask of minus infinity hides."""
    inside, live = set(tiles), ir.full(products[0].tile.shape, True, ir.dtypes.bool_)
    for node in tiles:
        outside = [x for x in node.operands if x not in inside]
        if not views.same_shape(node.shape, live.shape):
            continue
        if node.primitive is elementwise.add and outside and node.dtype.is_floating_point:
            hidden = ir.eq(new[outside[0]], -math.inf)
        elif node.primitive is elementwise.WHERE and len(outside) == 2 and outside[0] is node.operands[0]:
            choice = new[outside[0]]
            hidden = (choice if outside[1] is node.operands[1] else ~choice) & ir.eq(
                new[outside[1]], -math.inf
            )
        else:
            continue
        if _vanishes(tiles, products, node):
            live = ~hidden if _uniform(live) else live & ~hidden
    return live


def _vanishes(tiles: list[Value], products: list[_Product], masked: Value) -> bool:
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
