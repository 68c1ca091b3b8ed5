"""Chooses how a matmul is cut into blocks, from an estimate of the cycles that each way takes.

One operand is *broadcast*, element by element, and the other is *packed* into panels that fit the L2
cache. Normally the right operand is packed. Where that would mean transposing a large matrix for a
few rows, as in a linear layer on a small batch, the roles swap and the small result is transposed.
"""

from __future__ import annotations

from braze.backends.llvm.builder import BYTES
from braze.backends.llvm.packing import Factor, Packer
from braze.ir import symbolic
from braze.ir.kernel import Kernel, Scalar, count
from braze.ir.symbolic import Index, hint, same

MOST_DEPTH = 1024
STREAMED_DEPTH = 4096  # A weight that meets only a panel or two is read in whole rows, as it lies.
STAGED_DEPTH = 256  # For a strip that is copied first, and for a convolution's sum over its images.
MOST_COLUMNS = 1024
MOST_ROWS = 1056  # Bounds the partial sums that are kept between blocks of depth.
FEW_ROWS = 24  # Up to here packing cannot pay for itself.
SHALLOW_DEPTH = 16  # With few rows, this many rows of a large operand are streamed side by side.
L2_SHARE = 2
L1_BYTES = 32 << 10
# In cycles per element, against 1/32 for a multiply-add: to copy into a panel, and to transpose into one.
COPY_CYCLES, TRANSPOSE_CYCLES, MULTIPLY_CYCLES = 0.12, 0.3, 1 / 32
THREADED_CYCLES = 6000  # Below this, waking a second thread costs more than it saves.


def round_up(size: int, grain: int) -> int:
    return -(-size // grain) * grain


def _even_block(size: Index, limit: int, grain: int) -> int:
    """Return a block within `limit` that cuts `size` into near-equal parts."""
    if not isinstance(size, int):
        return round_up(limit, 16)
    return round_up(-(-size // -(-size // limit)), grain)


def _packing_cycles(factor: Factor) -> float:
    return TRANSPOSE_CYCLES if factor.along_depth else COPY_CYCLES


class Blocking:
    def __init__(self, kernel: Kernel, dot: Scalar, packer: Packer, threads: int) -> None:
        self.kernel, self.tiles, self.threads = kernel, packer.tiles, threads
        self.depth = kernel.inner[0]
        left, right = (
            Factor.of(kernel, x, axis, self.depth) for x, axis in zip(dot.operands, kernel.outer[-2:])
        )
        # A weight that inference has packed once and for all.
        self.prepacked = right.panelled
        if self.prepacked or not (left.plain and right.plain):
            self.swapped = not self.prepacked and not right.plain
        else:
            self.swapped = self._cycles(right, left, True) < self._cycles(left, right, False)
        self.broadcast, self.packed = a, b = (right, left) if self.swapped else (left, right)

        size, l2_bytes = BYTES[packer.element] // packer.group, packer.builder.target.l2_bytes
        rows, columns, depth = (hint(axis.extent) for axis in (a.axis, b.axis, self.depth))
        native = packer.is_native(a)
        self.a_in_place = native and (
            not a.plain or same(a.step or 0, 1) or rows * depth * size <= L1_BYTES or depth <= 64
        )
        whole_vectors = symbolic.exact_quotient(b.axis.extent, self.tiles.lanes) is not None
        few = rows <= FEW_ROWS and isinstance(a.axis.extent, int)
        step = abs(hint(b.step or 0))
        close = step * depth * size <= L1_BYTES or step <= self.tiles.panel
        self.b_in_place = (
            b.load.dtype is dot.dtype
            and not b.computed
            and (self.prepacked or (b.along_axis and whole_vectors and (few or close)))
        )
        streamed = few and not b.along_depth and not self.prepacked and columns * depth * size > l2_bytes
        most_depth = (
            SHALLOW_DEPTH
            if streamed
            else MOST_DEPTH
            if self.a_in_place and (right.plain or self.prepacked)
            else STAGED_DEPTH
        )
        if self.swapped and self.a_in_place and a.along_depth and columns <= 2 * self.tiles.panel:
            most_depth = STREAMED_DEPTH
        grain = self.tiles.lanes if right.computed else packer.group
        self.block_depth = _even_block(self.depth.extent, most_depth * packer.group, grain)
        used_depth = min(self.block_depth, max(depth, 64))
        widest = (
            2 * MOST_COLUMNS if streamed else min(MOST_COLUMNS, l2_bytes // L2_SHARE // size // used_depth)
        )
        widest = 1 if self.prepacked else max(widest // self.tiles.panel, 1)
        self.block_rows, self.block_columns = self._blocks(widest * self.tiles.panel)

    def _cycles(self, broadcast: Factor, packed: Factor, swapped: bool) -> float:
        rows, columns, depth = (hint(axis.extent) for axis in (broadcast.axis, packed.axis, self.depth))
        if swapped and not (isinstance(packed.axis.extent, int) or 4 * max(columns, 64) <= rows):
            return float("inf")
        cycles = round_up(rows, 2) * round_up(columns, self.tiles.lanes) * depth * MULTIPLY_CYCLES
        cycles += columns * depth * _packing_cycles(packed) + rows * columns * TRANSPOSE_CYCLES * swapped
        cycles += 0 if broadcast.along_depth else rows * depth * COPY_CYCLES * -(-columns // 256)
        return cycles * (1.05 if swapped else 1)

    def _blocks(self, widest: int) -> tuple[int, int]:
        a, b, tiles, threads = self.broadcast, self.packed, self.tiles, self.threads
        rows, columns, depth = (hint(axis.extent) for axis in (a.axis, b.axis, self.depth))
        batch = hint(count(self.kernel.outer[:-2]))

        def estimate(blocks: tuple[int, int]) -> float:
            height, width = blocks
            items = batch * -(-rows // height) * -(-columns // width)
            height, width = min(height, rows), min(width, columns)
            per_depth = height * round_up(width, tiles.lanes) * MULTIPLY_CYCLES + height * COPY_CYCLES
            per_depth += width * (COPY_CYCLES / 4 if self.b_in_place else _packing_cycles(b))
            per_depth *= 1.03 if width % tiles.panel and width < columns else 1
            one = per_depth * depth + 100
            return one * (items if one * items < THREADED_CYCLES else -(-items // threads))

        def cuts(extent: Index, limit: int, grain: int) -> list[int]:
            # A size that may grow gets blocks of a useful size, however small it is now.
            typical = hint(extent) if isinstance(extent, int) else max(hint(extent), 128)
            fewest = -(-typical // limit)
            parts = range(fewest, fewest + 2 * threads)
            return list(dict.fromkeys(round_up(-(-typical // n), grain) for n in parts))

        several = self.block_depth < depth or not isinstance(self.depth.extent, int)
        widths = cuts(b.axis.extent, widest, tiles.panel)
        widths += [] if self.prepacked else cuts(b.axis.extent, widest, tiles.lanes)
        heights = cuts(a.axis.extent, MOST_ROWS if several or self.b_in_place else 1 << 20, 2)
        return min(((height, width) for height in heights for width in widths), key=estimate)
