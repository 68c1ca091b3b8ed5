"""An attention kernel. For each strip of queries: the scores, a row kernel on them, and its products.

Keys and values are packed once for many strips. A strip's scores live in scratch memory, and stop at the
last key that any of its queries may see.
"""

from __future__ import annotations

from dataclasses import dataclass

from braze.backends.interface import Interface
from braze.backends.llvm.blocking import round_up
from braze.backends.llvm.builder import BYTES, Builder, Operand, Register, Variable
from braze.backends.llvm.loops import Nest
from braze.backends.llvm.microkernels import call_multiply
from braze.backends.llvm.packing import STRIP, Factor, Packer, Span
from braze.backends.llvm.points import KernelCode, Point, Scratch, kernel_function
from braze.backends.llvm.target import Target
from braze.ir import symbolic
from braze.ir.kernel import Form, Kernel, Scalar, Scalars, Storage, Store, axes_in, count, new_axis
from braze.ir.symbolic import Axis, Index, ceildiv, hint

# Keys per call of the microkernel, so that their panels stay in the L2 cache for a whole strip.
KEY_BLOCK = 512
# Packing the keys again for more items is cheap while an item has this many strips.
FEWEST_STRIPS = 4


@dataclass
class _Product:
    """A result: the tile that it multiplies, its other factor, and its scratch memory."""

    store: Store
    tile: Register
    factor: Factor
    panels: Register
    sums: Register
    sums_row: int


def attention_kernel(kernel: Kernel, target: Target, threads: int) -> KernelCode:
    return _Attention(kernel, target, threads).code()


class _Attention:
    def __init__(self, kernel: Kernel, target: Target, threads: int) -> None:
        self.kernel, self.builder = kernel, Builder(target)
        *self.batch, self.query = kernel.outer
        self.key = kernel.inner[0]
        self.scores = [x for x in kernel.scalars if x.op == "dot" and x.detail in kernel.features]
        self.dtype = self.scores[0].dtype
        self.packer = Packer(self.builder, self.dtype)
        self.element, self.tiles = self.packer.element, self.packer.tiles
        self.padded_keys = ceildiv(self.key.extent, self.tiles.panel) * self.tiles.panel
        # An odd number of vectors per row spreads the rows over the cache's sets.
        self.tile_row = self.padded_keys + self.tiles.lanes
        self.block = self._queries_per_item(threads)
        self.scratch: Scratch
        self.staging: Register

    def _queries_per_item(self, threads: int) -> Index:
        if any(store.value.detail is self.query for store in self.kernel.stores):
            return self.query.extent  # Sums over the queries stay with one thread.
        strips = -(-hint(self.query.extent) // STRIP)
        parts = -(-8 * threads // hint(count(self.batch)))
        return STRIP * max(-(-strips // parts), FEWEST_STRIPS)

    def _reserve(self, elements: Index, point: Point) -> Register:
        return self.scratch.reserve(elements * BYTES[self.element], point)

    def code(self) -> KernelCode:
        kernel, builder, interface = self.kernel, self.builder, Interface(self.kernel)
        whole = symbolic.same(self.block, self.query.extent)
        spans = [
            *(axis.extent for axis in self.batch),
            1 if whole else ceildiv(self.query.extent, self.block),
        ]
        widest = round_up(max(hint(axis.extent) for axis in kernel.features), self.tiles.panel)
        with kernel_function(builder, kernel, interface) as (start, (begin, end, memory)):
            self.scratch = Scratch(memory)
            self.staging = self._reserve(STRIP * widest, start)
            tiles = self._tiles(start)
            keys = {x: self._reserve(self.padded_keys * self._padded(x.detail), start) for x in self.scores}
            products = [self._product(store, tiles, start) for store in kernel.stores]
            extents = [start.size(span) for span in spans]
            with builder.loop(begin, end) as item:
                *coordinates, part = builder.unravel(item, extents)
                point = start
                for axis, coordinate in zip(self.batch, coordinates):
                    point = point.at(axis, coordinate)
                first = part * point.size(self.block)
                last = builder.minimum(first + point.size(self.block), point.size(self.query.extent))
                self._item(point, first, last, tiles, keys, products)
        work = self.block * self.key.extent * sum(hint(axis.extent) + 16 for axis in kernel.features)
        return KernelCode.of(builder, interface, symbolic.product(spans), work, self.scratch.size)

    def _tiles(self, point: Point) -> dict[Scalar, Register]:
        """Give memory to the scores, and to what the products read: over scores that are done with."""
        read = list(dict.fromkeys(store.value.operands[0] for store in self.kernel.stores))
        tiles = {x: self._reserve(STRIP * self.tile_row, point) for x in self.scores}
        free = [tile for score, tile in tiles.items() if score not in read]
        for scalar in read:
            if scalar not in tiles:
                tiles[scalar] = free.pop() if free else self._reserve(STRIP * self.tile_row, point)
        return tiles

    def _padded(self, feature: Axis) -> int:
        return round_up(hint(feature.extent), self.tiles.lanes)

    def _product(self, store: Store, tiles: dict[Scalar, Register], point: Point) -> _Product:
        (tile, load), folded = store.value.operands, store.value.detail
        (feature,) = axes_in(store.index).intersection(self.kernel.features)
        depth, rows = (self.padded_keys, STRIP) if folded is self.key else (STRIP, self.padded_keys + STRIP)
        panels = self._reserve(depth * round_up(hint(feature.extent), self.tiles.panel), point)
        factor, width = Factor.of(self.kernel, load, feature, folded), self._padded(feature)
        return _Product(store, tiles[tile], factor, panels, self._reserve(rows * width, point), width)

    def _item(
        self, point: Point, first: Register, last: Register, tiles: dict[Scalar, Register],
        keys: dict[Scalar, Register], products: list[_Product],
    ) -> None:  # fmt: skip
        builder, element, lanes = self.builder, self.element, self.tiles.lanes
        every_key = Span(self.key, 0, point.size(self.key.extent))
        packed_keys = {}
        for score, area in keys.items():
            factor = Factor.of(self.kernel, score.operands[1], self.key, score.detail)
            depth = Span(score.detail, 0, hint(score.detail.extent))
            layout = self.tiles.panel, self._padded(score.detail)
            packed_keys[score] = self.packer.pack(
                point, factor, every_key, depth, area, *layout, self.staging
            )
        over_keys = [x for x in products if x.factor.depth is self.key]
        over_queries = [x for x in products if x.factor.depth is self.query]
        values = [self._pack(point, x, every_key, point.size(self.padded_keys)) for x in over_keys]
        for product in over_queries:
            with builder.loop(0, every_key.size * product.sums_row, lanes) as offset:
                builder.store(builder.constant(0, element, lanes), builder.at(product.sums, element, offset))

        skips = self._all_finite(point, Span(self.query, first, last - first), every_key)
        with builder.loop(first, last, STRIP) as top:
            queries = Span(self.query, top, builder.minimum(last - top, STRIP))
            limit = builder.select(skips, self._last_live(point, queries), every_key.size)
            row = point.size(self.tile_row)
            for score, packed in packed_keys.items():
                self._scores(point, score, queries, limit, packed, tiles[score])
            self._rows(point, queries, limit, tiles)
            for product, (panels, step, panel_size) in zip(over_keys, values):
                assert isinstance(panels, Register)
                with builder.loop(0, limit, KEY_BLOCK) as front:
                    sizes = [queries.size, product.sums_row, builder.minimum(limit - front, KEY_BLOCK)]
                    a = [builder.at(product.tile, element, front), row, 1]
                    b = [builder.at(panels, element, front * step), step, panel_size]
                    call_multiply(
                        builder, f"multiply_{element}", sizes, a, b, [product.sums, product.sums_row, front]
                    )
                self._write(point, product, queries)
            for product in over_queries:
                b = self._pack(point, product, queries, STRIP)
                c: list[Operand] = [product.sums, product.sums_row, 1]
                sizes = [limit, product.sums_row, queries.size]
                call_multiply(builder, f"multiply_{element}", sizes, [product.tile, 1, row], b, c)
        for product in over_queries:
            self._write(point, product, every_key)

    def _pack(self, point: Point, product: _Product, depth: Span, padded_depth: Operand) -> list[Operand]:
        factor, step = product.factor, min(self.tiles.panel, product.sums_row)
        columns, size = Span(factor.axis, 0, hint(factor.axis.extent)), padded_depth * self.tiles.panel
        if factor.along_depth and factor.load.dtype is self.dtype:
            return self.packer.pack(
                point, factor, columns, depth, product.panels, step, padded_depth, self.staging
            )
        self.packer.copy(point, factor.load, depth, columns, product.panels, step, size)
        return [product.panels, step, size]

    def _all_finite(self, point: Point, queries: Span, keys: Span) -> Register:
        """Whether masked keys may be skipped. Their weight of zero times an infinity would give NaN."""
        builder, lanes = self.builder, self.tiles.lanes
        if self.scores[0].operands[2].op == "constant":
            return builder.constant(1, "i1")
        factors = [x for score in self.scores for x in score.operands[:2]]
        spoiled = Variable(builder.constant(0, "i1", lanes))
        for load in factors + [store.value.operands[1] for store in self.kernel.stores]:
            axes = axes_in(load.index)
            feature = next((axis for axis in self.kernel.features if axis in axes), self.kernel.features[0])
            rows = keys if self.key in axes else queries
            with builder.loop(0, rows.size) as line:
                row = point.at(rows.axis, line + rows.first)
                for ((offset, mask),) in builder.vectors(hint(feature.extent), lanes):
                    value = row.at(feature, offset, lanes, mask).load(load.storage, load.index)
                    spoiled.set(spoiled.get() | (value * 0.0).differs(0.0))
        found = spoiled.get()
        return builder.call(f"llvm.vector.reduce.or.{found.suffix}", "i1", [found]) ^ 1

    def _last_live(self, point: Point, queries: Span) -> Register:
        """Return how many keys a strip needs: whole vectors, at least one, up to the last unmasked key."""
        builder, lanes = self.builder, self.builder.target.lanes
        live, total = self.scores[0].operands[2], builder.integer(point.size(self.key.extent))
        if live.op == "constant":
            return total
        start = Variable((total - 1) & -lanes)
        with builder.forever() as leave_if:
            leave_if(start.get().equals(0))
            offset, seen = start.get(), Variable(builder.constant(0, "i1", lanes))
            mask = builder.lanes_below(total - offset, lanes)
            with builder.loop(0, queries.size if self.query in self.kernel.dependence[live] else 1) as line:
                row = point.at(self.query, line + queries.first)
                seen.set(seen.get() | row.at(self.key, offset, lanes, mask).value(live))
            found = seen.get() & mask
            leave_if(builder.call(f"llvm.vector.reduce.or.{found.suffix}", "i1", [found]))
            start.set(offset - lanes)
        return builder.minimum(start.get() + lanes, total)

    def _scores(
        self, point: Point, score: Scalar, queries: Span, limit: Register, keys: list[Operand], tile: Register
    ) -> None:
        builder, element, (panels, step, panel_size) = self.builder, self.element, keys
        factor = Factor.of(self.kernel, score.operands[0], self.query, score.detail)
        depth = Span(score.detail, 0, hint(score.detail.extent))
        a = self.packer.stage(point, factor, queries, depth, self.staging, self._padded(score.detail))
        assert isinstance(panels, Register)
        with builder.loop(0, limit, KEY_BLOCK) as left:
            sizes = [queries.size, builder.minimum(limit - left, KEY_BLOCK), depth.size]
            b = [builder.at(panels, element, left // self.tiles.panel * panel_size), step, panel_size]
            c = [builder.at(tile, element, left), point.size(self.tile_row), 0]
            call_multiply(builder, f"multiply_{element}", sizes, a, b, c)

    def _rows(self, point: Point, queries: Span, limit: Register, tiles: dict[Scalar, Register]) -> None:
        """Run the row kernel that turns the tiles of scores into those that the products read."""
        builder, scalars = self.builder, Scalars()
        line, last = new_axis(STRIP), new_axis(self.key.extent)
        key = new_axis(last.index + 1)
        place = line.index * self.tile_row + key.index
        homes = {x: Storage(self.dtype, 0) for x in tiles}
        by_depth = {score.detail: homes[score] for score in self.scores}
        written = [Store(home, place, x) for x, home in homes.items() if x not in self.scores]
        if not written:
            return
        rows = Kernel(Form.REDUCE, (*self.kernel.outer, line), (key,), tuple(written), fastest=key).rewritten(
            scalars,
            {self.key: key.index},
            lambda x: scalars.load(by_depth[x.detail], place) if x.op == "dot" else x,
        )
        inner = point.within(rows, {home: tiles[x] for x, home in homes.items()}).at(last, limit - 1)
        with builder.loop(0, queries.size) as position:
            row = inner.at(line, position).at(self.query, position + queries.first)
            Nest(rows, builder, self.scratch).whole_rows(row)

    def _write(self, point: Point, product: _Product, rows: Span) -> None:
        builder, element, lanes, feature = self.builder, self.element, self.tiles.lanes, product.factor.axis
        with builder.loop(0, rows.size) as line:
            row = point.at(rows.axis, line + rows.first)
            for ((offset, mask),) in builder.vectors(hint(feature.extent), lanes):
                cell = row.at(feature, offset, lanes, mask)
                address = builder.at(product.sums, element, line * product.sums_row + offset)
                cell.values[product.store.value] = builder.load(address, element, lanes)
                cell.store(product.store)
