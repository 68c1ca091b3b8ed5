"""A matmul kernel: loops over blocks around the shared microkernels, then its own epilogue.

The epilogue runs over each strip of the result while it is still in the L1 cache.
"""

from __future__ import annotations

from braze.backends.interface import Interface
from braze.backends.llvm.blocking import Blocking, round_up
from braze.backends.llvm.builder import BYTES, Builder, Operand, Register
from braze.backends.llvm.microkernels import ROW_PADDING, call_multiply
from braze.backends.llvm.packing import STRIP, Factor, GroupPacker, Packer, Span
from braze.backends.llvm.points import LINE, KernelCode, Point, Scratch, kernel_function
from braze.backends.llvm.target import Target
from braze.ir import symbolic
from braze.ir.kernel import Kernel, Scalar, dot_of
from braze.ir.symbolic import Axis, ceildiv


def matmul_kernel(kernel: Kernel, target: Target, threads: int) -> KernelCode:
    return _Matmul(kernel, target, threads).code()


def _packer_for(kernel: Kernel, dot: Scalar, builder: Builder) -> Packer:
    depth, name = kernel.inner[0], dot.operands[0].dtype.name
    factors = [Factor.of(kernel, x, axis, depth) for x, axis in zip(dot.operands, kernel.outer[-2:])]
    narrow = next((own for own in builder.target.dots if own.operand == name), None)
    if narrow is None or not all(x.plain and not x.panelled for x in factors):
        return Packer(builder, dot.dtype)
    return GroupPacker(builder, narrow, depth)


class _Matmul:
    def __init__(self, kernel: Kernel, target: Target, threads: int) -> None:
        self.kernel = kernel
        self.builder = Builder(target)
        self.dot = dot_of(kernel)
        self.packer = _packer_for(kernel, self.dot, self.builder)
        self.element, self.tiles = self.packer.element, self.packer.tiles
        self.blocks = blocks = Blocking(kernel, self.dot, self.packer, threads)
        self.a, self.b, self.depth = blocks.broadcast, blocks.packed, kernel.inner[0]
        self.tabled = blocks.a_in_place and not self.a.plain
        self.one_block = isinstance(self.depth.extent, int) and self.depth.extent <= blocks.block_depth
        self.padded_depth = round_up(blocks.block_depth // self.packer.group, self.tiles.lanes)
        # An odd number of vectors per row spreads the rows over the cache's sets.
        self.c_row = (blocks.block_columns // self.tiles.lanes | 1) * self.tiles.lanes
        self.strip = STRIP if blocks.swapped or not blocks.a_in_place else ROW_PADDING
        self.areas: dict[str, Register] = {}

    def code(self) -> KernelCode:
        kernel, builder, blocks, a, b = self.kernel, self.builder, self.blocks, self.a, self.b
        interface, size, batch = Interface(kernel), BYTES[self.element], kernel.outer[:-2]
        areas = {
            "panels": size * self.padded_depth * round_up(blocks.block_columns, self.tiles.panel),
            "sums": size
            * self.c_row
            * (self.strip if self.one_block else round_up(blocks.block_rows, STRIP)),
            "staging": size * STRIP * (self.padded_depth + self.tiles.lanes),
            "turned": size * blocks.block_columns * STRIP * blocks.swapped,
            "row_offsets": 8 * STRIP * self.tabled,
            "depth_offsets": 8 * blocks.block_depth * self.tabled,
        }
        spans = [axis.extent for axis in batch]
        spans += [ceildiv(b.axis.extent, blocks.block_columns), ceildiv(a.axis.extent, blocks.block_rows)]
        with kernel_function(builder, kernel, interface) as (start, (begin, end, memory)):
            scratch = Scratch(memory)
            self.areas = {name: scratch.reserve(own, start) for name, own in areas.items()}
            extents = [start.size(span) for span in spans]
            with builder.loop(begin, end) as item:
                *coordinates, across, down = builder.unravel(item, extents)
                point = start
                for axis, coordinate in zip(batch, coordinates):
                    point = point.at(axis, coordinate)
                rows = _block(point, a.axis, down * blocks.block_rows, blocks.block_rows)
                columns = _block(point, b.axis, across * blocks.block_columns, blocks.block_columns)
                with builder.loop(0, point.size(self.depth.extent), blocks.block_depth) as front:
                    self._multiply(point, rows, columns, _block(point, self.depth, front, blocks.block_depth))
        block = symbolic.minimum(a.axis.extent, blocks.block_rows)
        block *= symbolic.minimum(b.axis.extent, blocks.block_columns)
        work = block * (self.depth.extent + sum(scalar.cost for scalar in kernel.scalars))
        return KernelCode.of(builder, interface, symbolic.product(spans), work, scratch.size)

    def _multiply(self, point: Point, rows: Span, columns: Span, depth: Span) -> None:
        builder, blocks, areas, element = self.builder, self.blocks, self.areas, self.element
        panels = self._panels(point, columns, depth)
        if self.tabled:
            self.packer.offsets(point, self.a, depth, areas["depth_offsets"])
        # Sums wait for the next block of depth, if there is one; if not, each strip reuses the first's room.
        kept_row = builder.select(
            builder.integer(point.size(self.depth.extent)) > blocks.block_depth, self.c_row, 0
        )
        with builder.loop(0, rows.size, self.strip) as row:
            strip = Span(rows.axis, row + rows.first, builder.minimum(rows.size - row, self.strip))
            sums = areas["sums"] if self.one_block else builder.at(areas["sums"], element, row * kept_row)
            broadcast = self._strip(point, strip, depth)
            call_multiply(
                builder,
                f"{'gather' if self.tabled else 'multiply'}_{self.packer.routine}",
                [strip.size, columns.size, self.packer.words(depth.size)],
                broadcast,
                panels,
                [sums, self.c_row, depth.first],
                self._ahead(point, rows, row, columns, depth, broadcast),
            )
            with builder.when(builder.integer(depth.first) + depth.size >= point.size(self.depth.extent)):
                if blocks.swapped:
                    turning = [strip.size, columns.size, sums, self.c_row, areas["turned"], STRIP]
                    builder.call(f"transpose_{element}", "void", turning)
                    self._epilogue(point, columns, strip, areas["turned"], STRIP)
                else:
                    self._epilogue(point, strip, columns, sums, self.c_row)

    def _ahead(
        self, point: Point, rows: Span, row: Register, columns: Span, depth: Span, broadcast: list[Operand]
    ) -> list[Operand] | None:
        """Return what to prefetch during a strip, so that the next block streams in meanwhile."""
        builder, a, size = self.builder, self.a, BYTES[self.element]
        height = self.tiles.heights(self.tiles.vectors)[0]
        if self.blocks.prepacked:
            line = self.tiles.panel * self.b.load.dtype.itemsize
            turns = (builder.integer(rows.size) + (height - 1)) // height
            step = builder.minimum((turns + (line - 1)) // turns, LINE)
            corner = self.b.corner(point, columns.first, depth.first)
            return [builder.at(corner, "i8", (row // height * step + line) * depth.size), step]
        whole_rows = self.one_block and a.along_depth and symbolic.same(a.stride or 0, self.depth.extent)
        if whole_rows and self.blocks.a_in_place and self.blocks.swapped:
            # A weight comes from memory. Its next strip is spread over all the tiles of this one.
            vectors = (builder.integer(columns.size) + (self.tiles.lanes - 1)) // self.tiles.lanes
            spare = builder.minimum(vectors % self.tiles.vectors, 1)
            turns = vectors // self.tiles.vectors * (STRIP // height) + spare * (
                STRIP // self.tiles.heights(1)[0]
            )
            assert isinstance(broadcast[0], Register)
            following = builder.at(broadcast[0], self.element, self.packer.words(depth.size) * STRIP)
            return [following, (turns + (STRIP * size - 1)) // turns]
        if whole_rows and self.blocks.a_in_place:
            panels = -(-self.blocks.block_columns // self.tiles.panel)
            height = self.tiles.heights(
                min(self.blocks.block_columns // self.tiles.lanes, self.tiles.vectors)
            )[0]
            assert isinstance(broadcast[0], Register)
            return [
                builder.at(broadcast[0], self.element, self.packer.words(depth.size) * 2 * height),
                -(-height * size // panels),
            ]
        return None

    def _panels(self, point: Point, columns: Span, depth: Span) -> list[Operand]:
        b, panel, areas = self.b, self.tiles.panel, self.areas
        if self.blocks.b_in_place:
            return [b.corner(point, columns.first, depth.first), point.size(b.step or 0), panel]
        # A block narrower than a panel is packed at its own width, which halves what the cache must hold.
        step = min(panel, self.blocks.block_columns)
        if self.blocks.prepacked:
            corner = b.corner(point, columns.first, depth.first)
            self.packer.widen(corner, b.load.dtype, depth.size * panel, areas["panels"])
            return [areas["panels"], panel, 0]
        return self.packer.pack(
            point, b, columns, depth, areas["panels"], step, self.padded_depth, areas["staging"]
        )

    def _strip(self, point: Point, strip: Span, depth: Span) -> list[Operand]:
        a, areas = self.a, self.areas
        if self.tabled:
            self.packer.offsets(point, a, strip, areas["row_offsets"])
            return [a.corner(point, 0, 0), areas["row_offsets"], areas["depth_offsets"]]
        if self.blocks.a_in_place:
            return self.packer.in_place(point, a, strip.first, depth.first)
        return self.packer.stage(
            point, a, strip, depth, areas["staging"], self.padded_depth + self.tiles.lanes
        )

    def _epilogue(self, point: Point, rows: Span, columns: Span, sums: Register, sums_row: int) -> None:
        kernel, builder, element, lanes = self.kernel, self.builder, self.element, self.tiles.lanes
        roots = [needed for store in kernel.stores for needed in store.needs]
        with builder.loop(0, rows.size) as line:
            row = point.at(rows.axis, line + rows.first)
            row.hoist(roots)
            for ((offset, mask),) in builder.vectors(columns.size, lanes):
                cell = row.at(columns.axis, offset + columns.first, lanes, mask)
                address = builder.at(sums, element, line * sums_row + offset)
                cell.values[self.dot] = builder.load(address, element, lanes)
                for root in roots:
                    cell.value(root)
                cell.store_all(kernel.stores)


def _block(point: Point, axis: Axis, first: Register, block: int) -> Span:
    if isinstance(axis.extent, int) and (axis.extent <= block or axis.extent % block == 0):
        return Span(axis, first, min(axis.extent, block))
    return Span(axis, first, point.builder.minimum(point.size(axis.extent) - first, block))
