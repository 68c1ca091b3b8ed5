"""Triton source for a matmul with its epilogue, and the tilings worth trying for it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from braze.backends.triton.few_rows import few_row_kernels, has_few_rows
from braze.backends.triton.writer import VECTOR, Options, TritonCode, Writer, power_of_two_above
from braze.ir import dtypes
from braze.ir.kernel import Kernel, Scalar, count, dot_of
from braze.ir.symbolic import Axis, ceildiv, exact_quotient, hint

# Programs run down bands of this many tiles, so that neighbours share their operands in the L2 cache.
BAND = 8
MULTIPROCESSORS = 132
SMALLEST_SIDE = 16  # What `tl.dot` accepts.
PEELED_TILES = 4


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


def _sizes(kernel: Kernel) -> list[int]:
    axes = (*kernel.outer[-2:], *kernel.inner)
    typical = [axis.extent if isinstance(axis.extent, int) else max(hint(axis.extent), 128) for axis in axes]
    return [power_of_two_above(size) for size in (hint(count(kernel.outer[:-2])), *typical)]


def _tilings(kernel: Kernel, tf32: bool) -> list[Tiling]:
    """Return the candidates, the likeliest first: the largest tile that still fills the GPU."""
    dtype, (batch, *sizes) = dot_of(kernel).operands[0].dtype, _sizes(kernel)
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
    if has_few_rows(kernel):
        return few_row_kernels(kernel, options)
    for allowed in dot_of(kernel).operands[2:]:  # A convolution has its own setting.
        options = replace(options, tf32=bool(allowed.detail))
    return [_tiled(kernel, tiling, options) for tiling in _tilings(kernel, options.tf32)]


def dot_arguments(dtype: dtypes.dtype, options: Options) -> str:
    """What `tl.dot` needs after its operands and total: left alone, it rounds float32 to tf32."""
    if dtype is dtypes.float64:
        return ', input_precision="ieee", out_dtype=tl.float64'
    return "" if dtype.is_half else f', input_precision="{"tf32" if options.tf32 else "ieee"}"'


def _tiled(kernel: Kernel, tiling: Tiling, options: Options) -> TritonCode:
    writer, dot, (depth,) = Writer(kernel), dot_of(kernel), kernel.inner
    *batch, row, column = kernel.outer
    down, across = ceildiv(row.extent, tiling.rows), ceildiv(column.extent, tiling.columns)
    tile = "program"
    if batch:
        writer.bind(batch, f"program // {writer.factor(down * across)}", 1, "batch")
        tile = writer.assign(f"program % {writer.factor(down * across)}", "tile")
    top, left = writer.banded(tile, down, across, BAND)
    writer.bind([row], writer.arange(f"{top} * {tiling.rows}", tiling.rows, "[:, None]"), tiling.rows, "row")
    offset = writer.arange(f"{left} * {tiling.columns}", tiling.columns, "[None, :]")
    writer.bind([column], offset, tiling.columns, "column")
    total = writer.assign(f"tl.zeros([{tiling.rows}, {tiling.columns}], tl.{dot.dtype.name})", "total")
    sides = (
        (row, "[None, :]", (tiling.rows, tiling.depth)),
        (column, "[:, None]", (tiling.depth, tiling.columns)),
    )

    def accumulate(start: str, whole: bool) -> None:
        factors = []
        for factor, (side, place, shape) in zip(dot.operands, sides):
            with writer.scope():
                writer.bind([depth], writer.arange(start, tiling.depth, place), tiling.depth, "k")
                if whole:
                    writer.masks.pop(depth, None)
                _widen_mask(writer, factor, side)
                factors.append(writer.load_matrix(factor, (side, depth), shape))
        precision = dot_arguments(dot.operands[0].dtype, options)
        writer.line(f"{total} = tl.dot({', '.join(factors)}, {total}{precision})")

    # A mask that may end within a vector makes every load narrow, so only the last tile gets one.
    ragged = (
        exact_quotient(depth.extent, VECTOR) is None and hint(depth.extent) >= PEELED_TILES * tiling.depth
    )
    stop = depth.extent // tiling.depth * tiling.depth if ragged else depth.extent
    with writer.loop(stop, tiling.depth) as start:
        accumulate(start, ragged)
    if ragged:
        accumulate(writer.factor(stop), False)
    writer.values[dot] = total
    writer.store_all(kernel.stores, options.in_place)
    return writer.finish(count(batch) * down * across, tiling.warps, tiling.stages, tiling)


def _widen_mask(writer: Writer, factor: Scalar, side: Axis) -> None:
    """Let a factor whose rows are padded load whole vectors. What lies past the end is never stored."""
    if factor.op != "load" or factor.operands or exact_quotient(side.extent, VECTOR) is not None:
        return
    padded = all(
        exact_quotient(x, VECTOR) is not None for x in (factor.index - side.index, factor.storage.size)
    )
    if padded and writer.kernel.stride(factor.index, side) == 1:
        end = writer.index(ceildiv(side.extent, VECTOR) * VECTOR)
        writer.masks[side] = writer.assign(f"({writer.atoms[side]} < {end})", "mask")
