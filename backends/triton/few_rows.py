"""Triton source for a matmul of a few rows, as in decoding. Its floor is reading the right operand once.

A tile of `tl.dot` would be mostly padding, and too few programs would be reading. Here a program takes a few
columns, widens each weight in registers, and multiplies it by every row.
"""

from __future__ import annotations

from braze.backends.triton.writer import Options, TritonCode, Writer, power_of_two_above
from braze.ir.kernel import Kernel, count, dot_of, scalars_in_order
from braze.ir.symbolic import ceildiv, coefficient, hint, same

MOST_ROWS = 8
# The totals of all rows, over the threads of a program: 64 registers each.
MOST_TOTALS, WARPS = 8192, 4
# The elements of a tile that lie together in memory.
ALONG_DEPTH, ALONG_COLUMNS = (512, 256), (32, 64)
MOST_TILE = 2048


def has_few_rows(kernel: Kernel) -> bool:
    rows = kernel.outer[-2].extent
    return isinstance(rows, int) and rows <= MOST_ROWS


def runs_along_depth(kernel: Kernel) -> bool:
    loads = [x for x in scalars_in_order(dot_of(kernel).operands[1:2]) if x.op == "load"]
    largest = max(loads, key=lambda x: hint(x.storage.size))
    return not same(coefficient(largest.index, kernel.outer[-1]), 1)


def few_row_kernels(kernel: Kernel, options: Options) -> list[TritonCode]:
    rows, columns, depth = (power_of_two_above(hint(axis.extent)) for axis in kernel.axes[-3:])
    tile = min(MOST_TOTALS // rows // (dot_of(kernel).dtype.itemsize // 4), MOST_TILE)
    if runs_along_depth(kernel):
        sides = [(tile // min(run, depth), run) for run in ALONG_DEPTH]
    else:
        sides = [(run, tile // min(run, columns)) for run in ALONG_COLUMNS]
    fitted = dict.fromkeys((min(width, columns), min(step, depth)) for width, step in sides)
    return [_kernel(kernel, options, *tiling) for tiling in fitted]


def _kernel(kernel: Kernel, options: Options, width: int, step: int) -> TritonCode:
    writer, dot, (depth,) = Writer(kernel), dot_of(kernel), kernel.inner
    *batch, row, column = kernel.outer
    across, shape = ceildiv(column.extent, width), f"[{width}, {step}]"
    if batch:
        writer.bind(batch, f"program // {writer.factor(across)}", 1, "batch")
    first = f"program % {writer.factor(across)} * {width}"
    writer.bind([column], writer.arange(first, width, "[:, None]"), width, "column")
    totals = [writer.assign(f"tl.zeros({shape}, tl.{dot.dtype.name})", "total") for _ in range(row.extent)]

    def bind_row(position: int) -> None:
        writer.bind([row], f"tl.full([], {position}, {writer.index_type})", 1, "row")

    with writer.loop(depth.extent, step) as start:
        writer.bind([depth], writer.arange(start, step, "[None, :]"), step, "k")
        inside = writer.mask(frozenset([depth]))

        def factor(position: int) -> str:
            value = writer.value(dot.operands[position])
            plain = dot.operands[position].op == "load" and depth in kernel.dependence[dot.operands[position]]
            value = value if plain or not inside else f"tl.where({inside}, {value}, 0)"
            return writer.assign(f"tl.broadcast_to({value}, {shape})")

        weights = factor(1)
        for position, total in enumerate(totals):
            with writer.scope():
                bind_row(position)
                writer.line(f"{total} = tl.fma({factor(0)}, {weights}, {total})")
    for position, total in enumerate(totals):
        with writer.scope():
            bind_row(position)
            writer.values[dot] = writer.assign(f"tl.sum({total}, 1, keep_dims=True)")
            writer.store_all(kernel.stores, options.in_place)
    return writer.finish(count(batch) * across, WARPS, tiling=(width, step))
