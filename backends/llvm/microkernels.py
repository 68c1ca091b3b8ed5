"""The routines that all matmul kernels share, compiled once for each element type.

`multiply` computes C = A B, or adds to C. A is read where it lies, one broadcast element at a time.
B is read in panels of whole vectors. A tile of C stays in registers for the whole depth.
"""

from __future__ import annotations

from dataclasses import dataclass

from braze.backends.llvm.builder import BYTES, Builder, Register, Variable
from braze.backends.llvm.target import Target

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


def library(target: Target, element: str) -> str:
    builder, tiles = Builder(target), tiles_for(target, element)
    for vectors in range(1, tiles.vectors + 1):
        for height in tiles.heights(vectors):
            _tile(builder, element, tiles.lanes, height, vectors)
    _multiply(builder, element, tiles)
    _transpose(builder, element, tiles.lanes)
    return builder.text()


def _tile(builder: Builder, element: str, lanes: int, height: int, vectors: int) -> None:
    parameters = ["i64", "i64", "ptr", "i64", "i64", "ptr", "i64", "ptr", "i64", "i64"]
    with builder.function(f"tile_{element}_{height}x{vectors}", "void", parameters) as arguments:
        rows, depth, a, a_row, a_step, b, b_step, c, c_row, adds = arguments
        cells = [(row, vector) for row in range(height) for vector in range(vectors)]
        totals = {cell: Variable(builder.constant(0, element, lanes)) for cell in cells}

        def place(row: int, vector: int) -> Register:
            return builder.at(builder.at(c, element, c_row * row), element, vector * lanes)

        with builder.when(adds.differs(0)):
            for cell in cells:
                totals[cell].set(builder.load(place(*cell), element, lanes))
        # Rows past the end repeat the last one, so nothing outside A is read.
        starts = [builder.at(a, element, builder.minimum(rows - 1, row) * a_row) for row in range(height)]
        with builder.loop(0, depth) as k:
            line, offset = builder.at(b, element, k * b_step), k * a_step
            across = [
                builder.load(builder.at(line, element, v * lanes), element, lanes) for v in range(vectors)
            ]
            for row, start in enumerate(starts):
                factor = builder.splat(builder.load(builder.at(start, element, offset), element), lanes)
                for vector in range(vectors):
                    totals[row, vector].set(builder.fma(factor, across[vector], totals[row, vector].get()))
        for cell in cells:
            builder.store(totals[cell].get(), place(*cell))


def _multiply(builder: Builder, element: str, tiles: Tiles) -> None:
    parameters = ["i64", "i64", "i64", "ptr", "i64", "i64", "ptr", "i64", "i64", "ptr", "i64", "i64"]
    with builder.function(f"multiply_{element}", "void", parameters) as arguments:
        rows, columns, depth, a, a_row, a_step, b, b_step, b_panel, c, c_row, adds = arguments
        across = (columns + (tiles.lanes - 1)) // tiles.lanes
        full, spare = across // tiles.vectors, across % tiles.vectors

        def run(vectors: int, first: Register, last: Register) -> None:
            heights = tiles.heights(vectors)
            with builder.loop(0, rows, heights[0]) as row, builder.loop(first, last) as panel:
                left = rows - row
                corner = builder.at(c, element, row * c_row + panel * tiles.panel)
                own_a, own_b = builder.at(a, element, row * a_row), builder.at(b, element, panel * b_panel)
                given = [left, depth, own_a, a_row, a_step, own_b, b_step, corner, c_row, adds]
                for height, shorter in zip(heights, (*heights[1:], 0)):
                    with builder.when(
                        (left > shorter) if height == heights[0] else (left > shorter) & (left <= height)
                    ):
                        builder.call(f"tile_{element}_{height}x{vectors}", "void", given)

        run(tiles.vectors, builder.integer(0), full)
        for vectors in range(1, tiles.vectors):
            with builder.when(spare.equals(vectors)):
                run(vectors, full, full + 1)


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
                half = lanes // 2
                woven = [[i // 2 + first + lanes * (i % 2) for i in range(lanes)] for first in (0, half)]
                # Interleaving row i with row i + half, log2(lanes) times over, transposes the square.
                for _ in range(lanes.bit_length() - 1):
                    square = [
                        builder.shuffle(square[i], square[i + half], order)
                        for i in range(half)
                        for order in woven
                    ]
                corner = builder.at(target, element, column * target_row + row)
                for i, vector in enumerate(square):
                    builder.store(vector, builder.at(corner, element, target_row * i))
