"""Cut a deep matmul with a small result into partial ones that fill the GPU, and a reduction that adds them.

A convolution's weight gradient is such a product. The cut depends on the sizes alone, so runs repeat exactly.
"""

from __future__ import annotations

import math
from dataclasses import replace

from braze.backends.triton.few_rows import has_few_rows, runs_along_depth
from braze.backends.triton.matmul import MULTIPROCESSORS
from braze.ir import symbolic
from braze.ir.kernel import Form, Kernel, Scalar, Scalars, Storage, Store, count, dot_of, new_axis
from braze.ir.symbolic import hint

TILE_SIDE = 64
# A part this deep reads sixteen times as many elements as it writes.
SHALLOWEST_PART = 512
FEWEST_PARTS = 4


def split_depth(kernel: Kernel, scalars: Scalars) -> list[Kernel]:
    *batch, row, column = (hint(axis.extent) for axis in kernel.outer)
    (depth,) = kernel.inner
    tiles = math.prod(batch) * -(-row // TILE_SIDE) * -(-column // TILE_SIDE)
    parts = min(2 * MULTIPROCESSORS // tiles, hint(depth.extent) // SHALLOWEST_PART)
    if parts < FEWEST_PARTS or (
        has_few_rows(kernel) and runs_along_depth(kernel) and column >= MULTIPROCESSORS
    ):
        return [kernel]
    chunk = -(-hint(depth.extent) // (parts * TILE_SIDE)) * TILE_SIDE
    part = new_axis(symbolic.ceildiv(depth.extent, chunk))
    within = new_axis(symbolic.minimum(depth.extent - part.index * chunk, chunk))
    outer, dot = (part, *kernel.outer), dot_of(kernel)
    place = symbolic.ravel([axis.index for axis in outer], tuple(axis.extent for axis in outer))
    partials = Storage(dot.dtype, count(outer))

    def over_part(scalar: Scalar) -> Scalar:
        return scalars.make("dot", scalar.operands, dot.dtype, 0, within) if scalar.op == "dot" else scalar

    def from_partials(scalar: Scalar) -> Scalar:
        total = scalars.make("reduce", [scalars.load(partials, place)], dot.dtype, 2, "sum")
        return total if scalar.op == "dot" else scalar

    products = Kernel(Form.DOT, outer, (within,), (Store(partials, place, dot),))
    sums = replace(kernel, form=Form.REDUCE, inner=(part,), fastest=kernel.outer[-1])
    return [
        products.rewritten(scalars, {depth: part.index * chunk + within.index}, over_part),
        sums.rewritten(scalars, {}, from_partials),
    ]
