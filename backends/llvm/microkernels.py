"""The routines that matmul, convolution and attention kernels share, compiled once for each element type.

`multiply` computes C = A B, or adds to C. A is read where it lies, one broadcast element at a time: at
strides or, by `gather`, at offsets from two tables, which is how a convolution reads its windows.
B is read in panels of whole vectors. A tile of C stays in registers for the whole depth.

With a narrow dot instruction, an element of A or B is a word that holds several neighbours along the depth.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from braze.backends.llvm.builder import BYTES, Builder, Operand, Register, Variable, type_text
from braze.backends.llvm.target import NarrowDot, Target

# Rows of C are padded to a multiple of this, since a tile writes all its rows, needed or not.
ROW_PADDING = 24


@dataclass(frozen=True)
class Tiles:
    lanes: int
    vectors: int  # Across a full panel of B.
    registers: int

    @property
    def panel(self) -> int:
        return self.lanes * self.vectors

    def heights(self, vectors: int) -> tuple[int, ...]:
        """Tile heights for a panel this many vectors wide: the tallest that fits, and two for the edge."""
        return (8 if 9 * vectors + 1 <= self.registers else 6, 4, 2)


def tiles_for(target: Target, element: str) -> Tiles:
    return Tiles(target.vector_bytes // BYTES[element], 4 if target.registers == 32 else 2, target.registers)


def call_multiply(
    builder: Builder,
    routine: str,
    sizes: Sequence[Operand],
    a: Sequence[Operand],
    b: Sequence[Operand],
    c: Sequence[Operand],
    ahead: Sequence[Operand] | None = None,
) -> None:
    """`sizes` is (rows, columns, depth), `a` (address, row stride, step), `b` (address, step, panel stride)
    and `c` (address, row stride, whether to add). `ahead` is an address to prefetch from meanwhile, and the
    bytes to move on by for each step of each tile.
    """
    builder.call(routine, "void", [*sizes, *a, *b, *c, *(ahead or (c[0], 0))])


def library(target: Target, routine: str) -> str:
    """Define `multiply_`, `gather_` or `transpose_`, followed by an element type or a narrow dot's name."""
    kind, element = routine.split("_")
    if dot := next((dot for dot in target.dots if dot.name == element), None):
        element = "float"
    builder, tiles = Builder(target), tiles_for(target, element)
    if kind == "transpose":
        _transpose(builder, element, tiles.lanes)
        return builder.text()
    for vectors in range(1, tiles.vectors + 1):
        for height in tiles.heights(vectors):
            _tile(builder, element, tiles.lanes, height, vectors, kind == "gather", dot)
    _multiply(builder, routine, element, tiles, kind == "gather")
    return builder.text()


def _accumulated(total: Register, first: Register, second: Register, dot: NarrowDot | None) -> Register:
    builder = total.builder
    if dot is None:
        return builder.fma(first, second, total)
    width = total.width * dot.group
    narrow = [
        builder.emit(f"bitcast {x} to {type_text(dot.element, width)}", dot.element, width)
        for x in (second, first)
    ]
    return builder.call(dot.intrinsic, total.element, [total, *narrow], total.width)


def _tile(
    builder: Builder, element: str, lanes: int, height: int, vectors: int, tabled: bool, dot: NarrowDot | None
) -> None:
    spacing = "ptr" if tabled else "i64"
    parameters = ["i64", "i64", "ptr", spacing, spacing, "ptr", "i64", "ptr", "i64", "i64", "ptr", "i64"]
    with builder.function(f"tile_{height}x{vectors}", "void", parameters) as arguments:
        rows, depth, a, a_row, a_step, b, b_step, c, c_row, adds, ahead, ahead_step = arguments
        cells = [(row, vector) for row in range(height) for vector in range(vectors)]
        totals = {cell: Variable(builder.constant(0, element, lanes)) for cell in cells}

        def offset_of(position: Register, spacing: Register) -> Register:
            return builder.load(builder.at(spacing, "i64", position), "i64") if tabled else position * spacing

        # Rows past the end repeat the last one, so nothing outside A is read.
        starts = [
            builder.at(a, element, offset_of(builder.minimum(rows - 1, row), a_row)) for row in range(height)
        ]
        with builder.loop(0, depth) as k:
            line, offset = builder.at(b, element, k * b_step), offset_of(k, a_step)
            builder.prefetch(builder.at(ahead, "i8", k * ahead_step), 2)
            across = [
                builder.load(builder.at(line, element, v * lanes), element, lanes) for v in range(vectors)
            ]
            for row, start in enumerate(starts):
                factor = builder.splat(builder.load(builder.at(start, element, offset), element), lanes)
                for vector in range(vectors):
                    total = totals[row, vector]
                    total.set(_accumulated(total.get(), factor, across[vector], dot))
        places = {
            (row, v): builder.at(builder.at(c, element, c_row * row), element, v * lanes) for row, v in cells
        }
        # Summing each block of the depth on its own, and then the blocks, keeps rounding errors small.
        with builder.when(adds.differs(0)):
            for cell in cells:
                totals[cell].set(totals[cell].get() + builder.load(places[cell], element, lanes))
        for cell in cells:
            builder.store(totals[cell].get(), places[cell])


def _multiply(builder: Builder, routine: str, element: str, tiles: Tiles, tabled: bool) -> None:
    spacing = "ptr" if tabled else "i64"
    parameters = ["i64"] * 3 + ["ptr", spacing, spacing] + ["ptr", "i64", "i64"] * 2 + ["ptr", "i64"]
    with builder.function(routine, "void", parameters) as arguments:
        rows, columns, depth, a, a_row, a_step, b, b_step, b_panel, c, c_row, adds = arguments[:-2]
        ahead, ahead_step = Variable(arguments[-2]), arguments[-1]
        across = (columns + (tiles.lanes - 1)) // tiles.lanes
        full, spare = across // tiles.vectors, across % tiles.vectors

        def run(vectors: int, first: Register, last: Register) -> None:
            heights = tiles.heights(vectors)
            with builder.loop(0, rows, heights[0]) as row, builder.loop(first, last) as panel:
                left = rows - row
                if tabled:
                    own_a = [a, builder.at(a_row, "i64", row), a_step]
                else:
                    own_a = [builder.at(a, element, row * a_row), a_row, a_step]
                corner = builder.at(c, element, row * c_row + panel * tiles.panel)
                given = [left, depth, *own_a, builder.at(b, element, panel * b_panel), b_step]
                given += [corner, c_row, adds, ahead.get(), ahead_step]
                for height, shorter in zip(heights, (*heights[1:], 0)):
                    fits = left > shorter
                    with builder.when(fits if height == heights[0] else fits & (left <= height)):
                        builder.call(f"tile_{height}x{vectors}", "void", given)
                ahead.set(builder.at(ahead.get(), "i8", depth * ahead_step))

        run(tiles.vectors, builder.integer(0), full)
        for vectors in range(1, tiles.vectors):
            with builder.when(spare.equals(vectors)):
                run(vectors, full, full + 1)


def transposed(square: list[Register]) -> list[Register]:
    """Interleaving row i with row i + half, log2(lanes) times over, transposes a square of vectors."""
    builder, lanes = square[0].builder, len(square)
    half = lanes // 2
    woven = [[i // 2 + first + lanes * (i % 2) for i in range(lanes)] for first in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        square = [builder.shuffle(square[i], square[i + half], order) for i in range(half) for order in woven]
    return square


def _transpose(builder: Builder, element: str, lanes: int) -> None:
    """Define `transpose(rows, columns, source, source_row, target, target_row)`.

    It reads exactly the rows and columns given, and writes them rounded up to whole vectors.
    """
    with builder.function(
        f"transpose_{element}", "void", ["i64", "i64", "ptr", "i64", "ptr", "i64"]
    ) as arguments:
        rows, columns, source, source_row, target, target_row = arguments
        with builder.loop(0, rows, lanes) as row:
            starts = [
                builder.at(source, element, builder.minimum(row + i, rows - 1) * source_row)
                for i in range(lanes)
            ]
            with builder.loop(0, columns, lanes) as column:
                mask = builder.lanes_below(columns - column, lanes)
                square = [
                    builder.load(builder.at(start, element, column), element, lanes, mask) for start in starts
                ]
                corner = builder.at(target, element, column * target_row + row)
                for i, vector in enumerate(transposed(square)):
                    builder.store(vector, builder.at(corner, element, target_row * i))
