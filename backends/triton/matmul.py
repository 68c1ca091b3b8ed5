"""Triton source for a matmul with its epilogue, and the tilings worth trying for it."""

from __future__ import annotations

from typing import NamedTuple

from braze.backends.triton.writer import Options, TritonCode, Writer, power_of_two_above
from braze.ir import dtypes
from braze.ir.kernel import Kernel, Scalar, count
from braze.ir.symbolic import ceildiv, hint

# Programs run down bands of this many tiles, so that neighbours share their operands in the L2 cache.
BAND = 8
MULTIPROCESSORS = 132
SMALLEST_SIDE = 16  # What `tl.dot` accepts.


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


HALF_TILINGS = [(128, 256, 64, 8, 3), (128, 128, 64, 8, 4), (64, 128, 64, 4, 4), (64, 64, 64, 4, 3)]
TF32_TILINGS = [(128, 128, 32, 8, 3), (64, 128, 32, 4, 3), (64, 64, 32, 4, 3)]
EXACT_TILINGS = [(128, 64, 16, 8, 3), (64, 64, 16, 4, 3), (32, 32, 32, 4, 2)]
DOUBLE_TILINGS = [(64, 64, 16, 8, 2), (32, 32, 16, 4, 2)]


def _dot(kernel: Kernel) -> Scalar:
    return next(scalar for scalar in kernel.scalars if scalar.op == "dot")


def _sizes(kernel: Kernel) -> list[int]:
    axes = (*kernel.outer[-2:], *kernel.inner)
    typical = [axis.extent if isinstance(axis.extent, int) else max(hint(axis.extent), 128) for axis in axes]
    return [power_of_two_above(size) for size in (hint(count(kernel.outer[:-2])), *typical)]


def _tilings(kernel: Kernel, tf32: bool) -> list[Tiling]:
    """Return the candidates, the likeliest first: the largest tile that still fills the GPU."""
    dtype, (batch, *sizes) = _dot(kernel).operands[0].dtype, _sizes(kernel)
    single = TF32_TILINGS if tf32 else EXACT_TILINGS
    table = HALF_TILINGS if dtype.is_half else DOUBLE_TILINGS if dtype is dtypes.float64 else single
    fitted = []
    for *sides, warps, stages in table:
        rows, columns, depth = (max(min(side, size), SMALLEST_SIDE) for side, size in zip(sides, sizes))
        fitted.append(
            Tiling(rows, columns, depth, warps if rows * columns >= 8192 else min(warps, 4), stages)
        )

    def idle(tiling: Tiling) -> int:
        return max(MULTIPROCESSORS - batch * -(-sizes[0] // tiling.rows) * -(-sizes[1] // tiling.columns), 0)

    return sorted(dict.fromkeys(fitted), key=idle)


def matmul_kernels(kernel: Kernel, options: Options) -> list[TritonCode]:
    return [_tiled(kernel, tiling, options) for tiling in _tilings(kernel, options.tf32)]


def dot_arguments(dtype: dtypes.dtype, options: Options) -> str:
    """What `tl.dot` needs after its operands and total: left alone, it rounds float32 to tf32."""
    if dtype is dtypes.float64:
        return ', input_precision="ieee", out_dtype=tl.float64'
    return "" if dtype.is_half else f', input_precision="{"tf32" if options.tf32 else "ieee"}"'


def _tiled(kernel: Kernel, tiling: Tiling, options: Options) -> TritonCode:
    writer, dot = Writer(kernel), _dot(kernel)
    *batch, row, column = kernel.outer
    down, across = ceildiv(row.extent, tiling.rows), ceildiv(column.extent, tiling.columns)
    tile = "program"
    if batch:
        writer.bind(batch, f"program // {writer.factor(down * across)}", 1, "batch")
        tile = writer.assign(f"program % {writer.factor(down * across)}", "tile")
    band = writer.assign(f"{tile} // {writer.factor(BAND * across)} * {BAND}", "band")
    height = writer.assign(f"tl.minimum({writer.index(down)} - {band}, {BAND})", "height")
    within = writer.assign(f"{tile} % {writer.factor(BAND * across)}", "within")
    top, left = f"({band} + {within} % {height}) * {tiling.rows}", f"{within} // {height} * {tiling.columns}"
    writer.bind([row], writer.arange(top, tiling.rows, "[:, None]"), tiling.rows, "row")
    writer.bind([column], writer.arange(left, tiling.columns, "[None, :]"), tiling.columns, "column")
    total = writer.assign(f"tl.zeros([{tiling.rows}, {tiling.columns}], tl.{dot.dtype.name})", "total")
    with writer.loop(kernel.inner[0].extent, tiling.depth) as start:
        (left_load, right_load), (depth,) = dot.operands, kernel.inner
        writer.bind([depth], writer.arange(start, tiling.depth, "[None, :]"), tiling.depth, "k")
        factors = [writer.load_matrix(left_load, (row, depth), (tiling.rows, tiling.depth))]
        writer.bind([depth], writer.arange(start, tiling.depth, "[:, None]"), tiling.depth, "k")
        factors.append(writer.load_matrix(right_load, (depth, column), (tiling.depth, tiling.columns)))
        precision = dot_arguments(dot.operands[0].dtype, options)
        writer.line(f"{total} = tl.dot({', '.join(factors)}, {total}{precision})")
    writer.values[dot] = total
    writer.store_all(kernel.stores, options.in_place)
    return writer.finish(count(batch) * down * across, tiling.warps, tiling.stages, tiling)
