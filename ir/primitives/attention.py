"""What `find_attention` rewrites attention into. These come after autodiff, so they have no gradients.

A *tile* is a value of shape [*batch, query, key] that depends on SCORES. It is never stored.
"""

from __future__ import annotations

from typing import Any

from braze.ir.primitives.reductions import MATMUL, REDUCE
from braze.ir.value import Kind, Primitive, Value

WIDEST_HEAD = 256


def _product(node: Value, left: Any, right: Any, *live: Any) -> Any:
    assert MATMUL.reference is not None
    return MATMUL.reference(node, left, right)


def _attention_reference(node: Value, *arrays: Any) -> list[Any]:
    triples = zip(arrays[::2], arrays[1::2], node.attributes["transposed"])
    return [_product(node, tile.mT if transposed else tile, factor) for tile, factor, transposed in triples]


# (left, right, live): a matrix product, needed only where `live` is true.
SCORES = Primitive("scores", Kind.SCORES, _product)
# A reduction of a tile over its keys.
OVER_KEYS = Primitive("over_keys", Kind.SCORES, REDUCE.reference)
# (tile, factor, tile, factor, ...): for each pair `tile @ factor` or, if `transposed`, `tile.mT @ factor`.
ATTENTION = Primitive("attention", Kind.ATTENTION, _attention_reference)
