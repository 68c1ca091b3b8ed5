"""A matmul kernel: blocking and packing around the shared microkernels, then its own epilogue.

One operand is *broadcast*, element by element, and the other is *packed* into panels that fit the L2
cache. Normally the right operand is packed. Where that would mean transposing a large matrix for a
few rows, as in a linear layer on a small batch, the roles swap and the small result is transposed.
The epilogue runs over each strip of the result while it is still in the L1 cache.
"""

from __future__ import annotations

from dataclasses import dataclass

from braze.backends.interface import Interface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import BYTES, Builder, Operand, Register
from braze.backends.llvm.microkernels import ROW_PADDING, Tiles, tiles_for
from braze.backends.llvm.points import KernelCode, Point, kernel_function
from braze.backends.llvm.target import Target
from braze.ir import symbolic
from braze.ir.kernel import Kernel, Scalar, count
from braze.ir.symbolic import Axis, Index, ceildiv, hint, same

STRIP = 48  # Rows per strip: a multiple of every tile's height, and of a vector's lanes.
MOST_DEPTH = 1024
MOST_COLUMNS = 1024
MOST_ROWS = 1056  # Bounds the partial sums that are kept between blocks of depth.
FEW_ROWS = 24  # Up to here packing cannot pay for itself.
SHALLOW_DEPTH = 16  # With few rows, this many rows of a large operand are streamed side by side.
L1_BYTES = 32 << 10
# In cycles per element, against 1/32 for a multiply-add: to copy into a panel, and to transpose into one.
COPY_CYCLES, TRANSPOSE_CYCLES, MULTIPLY_CYCLES = 0.12, 0.3, 1 / 32
THREADED_CYCLES = 6000  # Below this, waking a second thread costs more than it saves.


@dataclass(frozen=True)
class _Factor:
    """An operand: its load, its own outer axis, and its strides along that and along the depth."""

    load: Scalar
    axis: Axis
    stride: Index
    step: Index

    @property
    def packing_cycles(self) -> float:
        return TRANSPOSE_CYCLES if self.along_depth else COPY_CYCLES

    @property
    def along_depth(self) -> bool:
        return same(self.step, 1) and not same(self.stride, 1)


def _round_up(size: int, grain: int) -> int:
    return -(-size // grain) * grain


def _even_block(size: Index, limit: int, grain: int) -> int:
    """Return a block within `limit` that cuts `size` into near-equal parts."""
    if not isinstance(size, int):
        return _round_up(limit, grain)
    return _round_up(-(-size // -(-size // limit)), grain)


def matmul_kernel(kernel: Kernel, target: Target, threads: int) -> KernelCode:
    return _Matmul(kernel, target, threads).code()


class _Matmul:
    def __init__(self, kernel: Kernel, target: Target, threads: int) -> None:
        self.kernel = kernel
        self.builder = Builder(target)
        self.interface = Interface(kernel)
        self.dot = next(scalar for scalar in kernel.scalars if scalar.op == "dot")
        self.element = operations.register_type(self.dot.dtype)
        self.tiles: Tiles = tiles_for(target, self.element)
        self.depth = kernel.inner[0]
        self.batch = kernel.outer[:-2]
        left, right = (self._factor(load, axis) for load, axis in zip(self.dot.operands, kernel.outer[-2:]))
        self.swapped = self._cycles(right, left, True) < self._cycles(left, right, False)
        self.broadcast, self.packed = (right, left) if self.swapped else (left, right)
        self._choose_blocks(target, threads)

    def _factor(self, load: Scalar, axis: Axis) -> _Factor:
        stride, step = (self.kernel.stride(load.index, own) for own in (axis, self.depth))
        assert stride is not None and step is not None, "a matmul operand must have plain strides"
        return _Factor(load, axis, stride, step)

    def _cycles(self, broadcast: _Factor, packed: _Factor, swapped: bool) -> float:
        rows, columns, depth = (hint(axis.extent) for axis in (broadcast.axis, packed.axis, self.depth))
        if swapped and not (isinstance(packed.axis.extent, int) or 4 * max(columns, 64) <= rows):
            return float("inf")
        cycles = _round_up(rows, 2) * _round_up(columns, self.tiles.lanes) * depth * MULTIPLY_CYCLES
        cycles += columns * depth * packed.packing_cycles + rows * columns * TRANSPOSE_CYCLES * swapped
        cycles += 0 if broadcast.along_depth else rows * depth * COPY_CYCLES * -(-columns // 256)
        return cycles * (1.05 if swapped else 1)

    def _choose_blocks(self, target: Target, threads: int) -> None:
        a, b, size = self.broadcast, self.packed, BYTES[self.element]
        rows, columns, depth = (hint(axis.extent) for axis in (a.axis, b.axis, self.depth))
        native = a.load.dtype is self.dot.dtype
        self.a_in_place = native and (same(a.step, 1) or rows * depth * size <= L1_BYTES or depth <= 64)
        whole_vectors = symbolic.exact_quotient(b.axis.extent, self.tiles.lanes) is not None
        few = rows <= FEW_ROWS and isinstance(a.axis.extent, int)
        small = abs(hint(b.step)) * depth * size <= L1_BYTES
        self.b_in_place = native and same(b.stride, 1) and whole_vectors and (few or small)
        streamed = few and not b.along_depth and columns * depth * size > target.l2_bytes
        most_depth = SHALLOW_DEPTH if streamed else MOST_DEPTH if self.a_in_place else MOST_DEPTH // 2
        self.block_depth = _even_block(self.depth.extent, most_depth, 1 if self.depth.extent is depth else 16)
        used_depth = min(self.block_depth, max(depth, 64))
        widest = (
            2 * MOST_COLUMNS if streamed else min(MOST_COLUMNS, target.l2_bytes // 2 // size // used_depth)
        )
        widest = max(widest // self.tiles.panel, 1) * self.tiles.panel

        def estimate(blocks: tuple[int, int]) -> float:
            height, width = blocks
            items = hint(count(self.batch)) * -(-rows // height) * -(-columns // width)
            height, width = min(height, rows), min(width, columns)
            per_depth = height * _round_up(width, self.tiles.lanes) * MULTIPLY_CYCLES
            per_depth += (0 if self.b_in_place else width * b.packing_cycles) + height * COPY_CYCLES
            per_depth *= 1.03 if width % self.tiles.panel and width < columns else 1
            one = per_depth * depth + 100
            return one * (items if one * items < THREADED_CYCLES else -(-items // threads))

        def cuts(extent: Index, limit: int, grain: int) -> list[int]:
            # A size that may grow gets blocks of a useful size, however small it is now.
            typical = hint(extent) if isinstance(extent, int) else max(hint(extent), 128)
            fewest = -(-typical // limit)
            return list(
                dict.fromkeys(_round_up(-(-typical // n), grain) for n in range(fewest, fewest + 2 * threads))
            )

        tallest = MOST_ROWS if self.block_depth < depth or not isinstance(self.depth.extent, int) else 1 << 20
        widths = cuts(b.axis.extent, widest, self.tiles.panel) + cuts(b.axis.extent, widest, self.tiles.lanes)
        options = [(height, width) for height in cuts(a.axis.extent, tallest, 2) for width in widths]
        self.block_rows, self.block_columns = min(options, key=estimate)

    def code(self) -> KernelCode:
        kernel, builder, element = self.kernel, self.builder, self.element
        a, b, lanes = self.broadcast, self.packed, self.tiles.lanes
        one_block = isinstance(self.depth.extent, int) and self.depth.extent <= self.block_depth
        padded_depth = _round_up(self.block_depth, lanes)
        # An odd number of vectors per row spreads the rows over the cache's sets.
        c_row = (self.block_columns // lanes | 1) * lanes
        strip = STRIP if self.swapped or not self.a_in_place else ROW_PADDING
        areas = {
            "panels": 0
            if self.b_in_place
            else padded_depth * _round_up(self.block_columns, self.tiles.panel),
            "sums": (strip if one_block else _round_up(self.block_rows, strip)) * c_row,
            "staging": STRIP * (padded_depth + lanes),
            "turned": self.block_columns * STRIP * self.swapped,
        }
        spans = [axis.extent for axis in self.batch]
        spans += [ceildiv(b.axis.extent, self.block_columns), ceildiv(a.axis.extent, self.block_rows)]
        with kernel_function(builder, kernel, self.interface) as (start, (begin, end, scratch)):
            offsets = [sum(list(areas.values())[:position]) for position in range(len(areas))]
            panels, sums, self.staging, turned = (builder.at(scratch, element, offset) for offset in offsets)
            extents, depth = [start.size(span) for span in spans], start.size(self.depth.extent)
            with builder.loop(begin, end) as item:
                coordinates = []
                for extent in reversed(extents):
                    coordinates.append(item % extent)
                    item = item // extent
                top, left = coordinates[0] * self.block_rows, coordinates[1] * self.block_columns
                point = start
                for axis, coordinate in zip(reversed(self.batch), coordinates[2:]):
                    point = point.at(axis, coordinate)
                rows = self._part(point, a.axis, top, self.block_rows)
                columns = self._part(point, b.axis, left, self.block_columns)
                with builder.loop(0, depth, self.block_depth) as front:
                    deep = self._part(point, self.depth, front, self.block_depth)
                    b_arguments = self._pack(point, left, columns, front, deep, panels, padded_depth)
                    with builder.loop(0, rows, strip) as row:
                        height = builder.minimum(rows - row, strip)
                        a_arguments = self._stage(point, top + row, height, front, deep, padded_depth + lanes)
                        c = sums if one_block else builder.at(sums, element, row * c_row)
                        arguments = [height, columns, deep, *a_arguments, *b_arguments, c, c_row, front]
                        builder.call(f"multiply_{element}", "void", arguments)
                        with builder.when(front + deep >= depth):
                            if self.swapped:
                                builder.call(
                                    f"transpose_{element}", "void", [height, columns, c, c_row, turned, STRIP]
                                )
                                self._epilogue(point, left, columns, top + row, height, turned, STRIP)
                            else:
                                self._epilogue(point, top + row, height, left, columns, c, c_row)
        block = symbolic.minimum(a.axis.extent, self.block_rows) * symbolic.minimum(
            b.axis.extent, self.block_columns
        )
        work = block * (self.depth.extent + sum(scalar.cost for scalar in kernel.scalars))
        size = sum(areas.values()) * BYTES[element]
        return KernelCode(builder.text(), self.interface, symbolic.product(spans), work, size, element)

    def _part(self, point: Point, axis: Axis, first: Register, block: int) -> Operand:
        """Return the size of the block of `axis` that begins at `first`."""
        if isinstance(axis.extent, int) and (axis.extent <= block or axis.extent % block == 0):
            return min(axis.extent, block)
        return self.builder.minimum(point.size(axis.extent) - first, block)

    def _corner(self, point: Point, factor: _Factor, first: Operand, front: Register) -> Register:
        return (
            point.at(factor.axis, first).at(self.depth, front).address(factor.load.storage, factor.load.index)
        )

    def _copy(
        self, point: Point, load: Scalar, slow: tuple[Axis, Operand, Operand],
        fast: tuple[Axis, Operand, Operand], target: Register, target_row: int, panel_size: int = 0,
    ) -> None:  # fmt: skip
        """Copy a block of an operand, converting it. `slow` and `fast` are (axis, start, count)."""
        builder, element, lanes, panel = self.builder, self.element, self.tiles.lanes, self.tiles.panel
        with builder.loop(0, slow[2]) as line:
            row, row_start = point.at(slow[0], line + slow[1]), builder.at(target, element, line * target_row)
            for ((offset, mask),) in builder.vectors(fast[2], lanes):
                value = builder.splat(
                    row.at(fast[0], offset + fast[1], lanes, mask).load(load.storage, load.index), lanes
                )
                place = offset // panel * panel_size + offset % panel if panel_size else offset
                builder.store(value, builder.at(row_start, element, place))

    def _pack(
        self,
        point: Point,
        left: Register,
        columns: Operand,
        front: Register,
        deep: Operand,
        panels: Register,
        padded_depth: int,
    ) -> list[Operand]:
        """Lay a block of the packed operand out in panels. Return its address, step and panel stride."""
        builder, element, b = self.builder, self.element, self.packed
        lanes, panel = self.tiles.lanes, self.tiles.panel
        if self.b_in_place:
            return [self._corner(point, b, left, front), point.size(b.step), panel]
        # A block narrower than a panel is packed at its own width, which halves what the cache must hold.
        step = min(panel, self.block_columns)
        if not b.along_depth:
            self._copy(
                point,
                b.load,
                (self.depth, front, deep),
                (b.axis, left, columns),
                panels,
                step,
                padded_depth * panel,
            )
            return [panels, step, padded_depth * panel]
        with builder.loop(0, columns, lanes) as column:
            few = builder.minimum(columns - column, lanes)
            source, source_row = self._corner(point, b, left + column, front), point.size(b.stride)
            if b.load.dtype is not self.dot.dtype:
                source, source_row = self.staging, padded_depth
                self._copy(
                    point,
                    b.load,
                    (b.axis, left + column, few),
                    (self.depth, front, deep),
                    source,
                    padded_depth,
                )
            target = builder.at(panels, element, column // panel * (padded_depth * panel) + column % panel)
            builder.call(f"transpose_{element}", "void", [few, deep, source, source_row, target, step])
        return [panels, step, padded_depth * panel]

    def _stage(
        self, point: Point, top: Register, height: Register, front: Register, deep: Operand, row_size: int
    ) -> list[Operand]:
        """Return the address, row stride and step of a strip of the broadcast operand, copied if need be."""
        a = self.broadcast
        if self.a_in_place:
            return [self._corner(point, a, top, front), point.size(a.stride), point.size(a.step)]
        if same(a.stride, 1):
            self._copy(point, a.load, (self.depth, front, deep), (a.axis, top, height), self.staging, STRIP)
            return [self.staging, 1, STRIP]
        self._copy(point, a.load, (a.axis, top, height), (self.depth, front, deep), self.staging, row_size)
        return [self.staging, row_size, 1]

    def _epilogue(
        self,
        point: Point,
        top: Register,
        rows: Operand,
        left: Register,
        columns: Operand,
        sums: Register,
        sums_row: int,
    ) -> None:
        kernel, builder, element, lanes = self.kernel, self.builder, self.element, self.tiles.lanes
        roots = [needed for store in kernel.stores for needed in store.needs]
        with builder.loop(0, rows) as line:
            row = point.at(kernel.outer[-2], top + line)
            row.hoist(roots)
            for ((offset, mask),) in builder.vectors(columns, lanes):
                cell = row.at(kernel.outer[-1], left + offset, lanes, mask)
                cell.values[self.dot] = builder.load(
                    builder.at(sums, element, line * sums_row + offset), element, lanes
                )
                for root in roots:
                    cell.value(root)
                for store in kernel.stores:
                    cell.store(store)
