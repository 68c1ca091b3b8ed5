"""Recognise attention in a simplified graph.

Attention is any part of the graph that starts at shallow matrix products, goes on elementwise and through
reductions over the last dimension, and ends in further products. That covers the library's function,
what users write by hand, and the backward pass of both, which computes the scores again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from braze.ir.graph import Graph
from braze.ir.primitives import views
from braze.ir.primitives.attention import WIDEST_HEAD
from braze.ir.primitives.convolution import is_patches
from braze.ir.primitives.reductions import MATMUL, REDUCE
from braze.ir.symbolic import Index, hint
from braze.ir.value import Kind, Value

MOST_OPERATIONS = 96
MOST_ORIGINS = 4
# From this many scores on, attention's kernel is worth a plan for each width of its heads.
FEWEST_SCORES = 1 << 18


@dataclass(frozen=True)
class Product:
    """A matmul that reads a tile: `tile @ factor`, with the tile `transposed` or the result `turned`."""

    node: Value
    tile: Value
    factor: Value
    transposed: bool
    turned: bool


@dataclass(frozen=True)
class Region:
    """The *tiles*, values with the scores' shape or a row's reduction, and the products that read them."""

    tiles: set[Value]
    products: list[Product]

    @property
    def widths(self) -> list[Index]:
        """Those of the heads, which the kernel needs as constants."""
        depths = [node.operands[0].shape[-1] for node in self.tiles if node.primitive is MATMUL]
        return depths + [x.node.shape[-2 if x.turned else -1] for x in self.products]


def regions(graph: Graph) -> list[Region]:
    starts = [x for x in graph.nodes if _is_over_keys(x)]
    if not starts or all(x.primitive is not MATMUL for x in graph.nodes):
        return []
    # The shallow products that each value comes from, row by row. More than a few mean no attention.
    origins: dict[Value, list[Value]] = {}
    for node in graph.nodes:
        inherited = [x for operand in node.operands for x in origins[operand]] if _keeps_rows(node) else []
        origins[node] = [node] if _is_shallow(node) else list(dict.fromkeys(inherited))[:MOST_ORIGINS]
    seen: set[Value] = set()
    positions = {node: position for position, node in enumerate(graph.nodes)}

    def users(node: Value) -> list[Value]:
        return sorted(graph.users(node), key=positions.__getitem__)

    return [region for start in starts if (region := _region(graph, users, start, origins, seen))]


def head_widths(graph: Graph) -> Iterator[Index]:
    """Yield the sizes that must be constants for each large attention to get its kernel."""
    for region in regions(graph):
        scores = region.products[0].tile
        if (
            hint(scores.numel()) >= FEWEST_SCORES
            and max(map(hint, region.widths)) <= hint(scores.shape[-1]) // 2
        ):
            yield from region.widths


def is_batched_product(inputs: Sequence[Value], nodes: Sequence[Value]) -> bool:
    """Whether one call could begin a region, if its result is larger than its operands."""
    return all(x.ndim >= 3 for x in inputs) and any(node.kind is Kind.MATMUL for node in nodes)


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
    return hint(node.operands[0].shape[-1]) <= WIDEST_HEAD


def _region(
    graph: Graph,
    users: Callable[[Value], list[Value]],
    start: Value,
    origins: dict[Value, list[Value]],
    seen: set[Value],
) -> Region | None:
    """Return the tiles connected to a reduction and the products that read them, if nothing else does."""
    shape = start.operands[0].shape
    tiles: set[Value] = set()
    products: dict[Value, Product] = {}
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
        for user in users(node):
            if _keeps_rows(user):
                stack.append(user)
                continue
            if user in graph.outputs and _is_transpose(user):
                return None
            for reader in users(user) if _is_transpose(user) else [user]:
                product = _product(reader, user if _is_transpose(user) else node, node)
                if product is None or products.setdefault(reader, product) != product:
                    return None
    operands = [x for node in tiles if node.primitive is MATMUL for x in node.operands]
    operands += [product.factor for product in products.values()]
    closed = tiles.isdisjoint([*graph.outputs, *graph.checks, *products, *operands])
    one_type = len({x.dtype for x in [*products, *tiles] if x.primitive is MATMUL}) == 1
    whole = one_type and all(views.same_shape(product.tile.shape, shape) for product in products.values())
    return Region(tiles, list(products.values())) if closed and whole and products else None


def _product(node: Value, operand: Value, tile: Value) -> Product | None:
    if node.primitive is not MATMUL or node.operands[0] is node.operands[1]:
        return None
    left, right = node.operands
    turned = right is operand
    other = left if turned else right
    if is_patches(other):
        return None
    if hint(node.shape[-2 if turned else -1]) > WIDEST_HEAD:
        return None
    return Product(node, tile, other, (operand is not tile) != turned, turned)
