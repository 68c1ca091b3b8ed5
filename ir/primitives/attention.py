"""What `find_attention` rewrites attention into. These come after autodiff, so they have no gradients.

A *tile* is a value of shape [*batch, query, key] that depends on SCORES. It is never stored.
"""

from __future__ import annotations

from braze.ir.value import Kind, Primitive

# (left, right, live): a matrix product, needed only where `live` is true.
SCORES = Primitive("scores", Kind.SCORES)
# A reduction of a tile over its keys.
OVER_KEYS = Primitive("over_keys", Kind.SCORES)
# (tile, factor, tile, factor, ...): for each pair `tile @ factor` or, if it is `transposed`, `tile.mT @ factor`.
ATTENTION = Primitive("attention", Kind.ATTENTION)
