"""Loop nests for maps, reductions, scans and scatters.

Work is shared out in items: a point of the outer axes or, where vectors run along an outer axis, a
block of it. Vectors that run along an inner axis are folded to one number at the end of each pass.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from braze.backends.interface import Interface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import Builder, Operand, Register, Variable
from braze.backends.llvm.points import PREFETCH_BYTES, KernelCode, Point, Scratch, kernel_function
from braze.backends.llvm.target import Target
from braze.ir import dtypes, symbolic
from braze.ir.kernel import Form, Kernel, Scalar, Scalars, Store, count, new_axis, scalars_in_order
from braze.ir.primitives.reductions import identity
from braze.ir.symbolic import Axis, Index, hint

BLOCK = 4096  # Elements of the lane axis in one item.
GATHERING_BLOCK = 32  # Narrow, so that the cache lines of a transposed operand serve the next rows.
TRANSPOSED_BLOCK = 64  # The side of the tiles in which float32 operands are transposed instead.
# Columns this short are summed in registers; longer ones a block at a time, to read memory in order.
SHORT_COLUMN = 32
# A float32 accumulator may take this many additions; past it, sums accumulate in float64.
EXACT_ADDITIONS = 128
LIGHT_BODY = 24  # The cost up to which a pass is unrolled.
CACHED_COST = 10  # A value of this cost that two passes need is kept in scratch memory.
CACHED_ROW = 1 << 16
STREAMED_BYTES = 12 << 20  # An output this large would only push its inputs out of the cache.
NARROW_ROW = 256  # An item takes several rows as short as this, to spread the cost of finding its place.
JAMMED_ROWS, FEWEST_JAMMED = 4, 64
UNROLLED_POINTS = 9  # Inner loops this short, as over a small window, are written out.

# Opens the loop over a block's columns; yields each vector's point and its offset in the block.
Columns = Callable[[Point], Iterator[tuple[Point, Register]]]


def loop_kernel(kernel: Kernel, target: Target, fresh: Sequence[bool]) -> KernelCode:
    """`fresh` says for each store whether it writes memory that the kernel does not also read."""
    builder, interface = Builder(target), Interface(kernel)
    copies = JAMMED_ROWS if _shares_a_row(kernel, fresh) else 1
    kernel = _jammed(kernel, copies) if copies > 1 else kernel
    with kernel_function(builder, kernel, interface) as (start, (begin, end, memory)):
        nest = Nest(kernel, builder, Scratch(memory), fresh, copies)
        start.prefetched = frozenset(load.storage for load in kernel.loads if nest.runs_through(load))
        items, item_work = nest.items(start, begin, end)
    return KernelCode.of(builder, interface, items, item_work, nest.scratch.size)


def _shares_a_row(kernel: Kernel, fresh: Sequence[bool]) -> bool:
    """Whether a reduction is like a matrix times a vector, in which every row meets the same elements."""
    if kernel.form is not Form.REDUCE or kernel.fastest not in kernel.inner or len(kernel.outer) != 1:
        return False
    (rows,) = kernel.outer
    if (
        len(kernel.passes) > 1
        or kernel.passes[0][1]
        or hint(rows.extent) < FEWEST_JAMMED
        or len(kernel.scalars) > 40
    ):
        return False
    moving = [kernel.dependence[load] for load in kernel.loads]
    shared = any(kernel.fastest in axes and rows not in axes for axes in moving)
    # Past the end a row is repeated, which must not read what its twin has written.
    return shared and (all(fresh) or symbolic.exact_quotient(rows.extent, JAMMED_ROWS) is not None)


def _jammed(kernel: Kernel, copies: int) -> Kernel:
    """Take several rows at once. They lie far apart, so that each is a long stream for the prefetcher."""
    (rows,), scalars = kernel.outer, Scalars()
    part = new_axis(symbolic.ceildiv(rows.extent, copies))
    places = [symbolic.minimum(part.index + copy * part.extent, rows.extent - 1) for copy in range(copies)]
    stores = [store for place in places for store in kernel.rewritten(scalars, {rows: place}).stores]
    return dataclasses.replace(kernel, outer=(part,), stores=tuple(stores))


def _cost(scalars: Sequence[Scalar]) -> int:
    return sum(scalar.cost for scalar in scalars)


class Nest:
    def __init__(
        self, kernel: Kernel, builder: Builder, scratch: Scratch, fresh: Sequence[bool] = (), copies: int = 1
    ) -> None:
        self.copies = copies
        self.kernel = kernel
        self.builder = builder
        self.scratch = scratch
        self.width = builder.target.lanes
        self.row_lanes = kernel.fastest in kernel.inner
        self.column = kernel.fastest if kernel.fastest in kernel.outer else None
        self.row = hint(count(kernel.inner))
        self.final_stores = [
            x for x in kernel.stores if not kernel.inner or all(x not in p[1] for p in kernel.passes)
        ]
        self.roots = [needed for store in kernel.stores for needed in store.needs]
        self.streamed = {store for store, own in zip(kernel.stores, fresh) if own and self._streams(store)}
        crossings = {x: kernel.crossing(x, self.column) for x in kernel.loads if self.column}
        self.across = next(filter(None, crossings.values()), None)
        self.transposed = [load for load, axis in crossings.items() if axis and axis is self.across]
        self.block = self._block() if self.column else 0

    def _block(self) -> int:
        kernel, lane = self.kernel, self.column
        assert lane is not None
        strides = [kernel.stride(access.index, lane) for access in kernel.accesses]
        if self.transposed:
            return TRANSPOSED_BLOCK
        if kernel.form is Form.MAP and len(kernel.outer) > 1 and any(abs(hint(x or 0)) > 16 for x in strides):
            return GATHERING_BLOCK
        block = BLOCK
        # Leave enough items to share out, and let a later pass find its block still in the cache.
        others, extent = hint(count(kernel.outer[:-1])), hint(lane.extent)
        smallest = 256 if len(kernel.passes if kernel.inner else ()) < 2 else 64
        while kernel.inner and block > smallest and others * -(-extent // block) < 4:
            block //= 2
        return block

    def _streams(self, store: Store) -> bool:
        """Whether to write around the cache, which needs every vector's address aligned."""
        lane, storage = self.kernel.fastest, store.storage
        if (
            lane is None
            or storage.pieced
            or hint(storage.nbytes) < STREAMED_BYTES
            or not self.builder.target.is_x86
        ):
            return False
        if self.kernel.stride(store.index, lane) != 1 or storage.dtype.itemsize * self.width < 32:
            return False
        return symbolic.exact_quotient(store.index - lane.index, self.width) is not None

    def runs_through(self, load: Scalar) -> bool:
        """Whether the loops read a large buffer in long runs."""
        kernel, lane = self.kernel, self.kernel.fastest
        if lane is None or hint(load.storage.nbytes) <= self.builder.target.l2_bytes or 0 < self.block < 256:
            return False
        following = [kernel.stride(load.index, axis) for axis in (*kernel.outer[-2:], *kernel.inner[-2:])]
        continues = any(x is not None and symbolic.same(x, lane.extent) for x in following)
        return continues or hint(lane.extent) * load.dtype.itemsize >= 2 * PREFETCH_BYTES

    def _rows_per_item(self) -> tuple[Axis | None, int]:
        """Return the axis, other than the lanes', of which an item takes a run, and the run's length."""
        kernel, lane = self.kernel, self.column
        if self.across is not None:
            return self.across, TRANSPOSED_BLOCK
        if lane is None or len(kernel.outer) < 2 or self.row > SHORT_COLUMN:
            return None, 1
        narrow = self.block == GATHERING_BLOCK or hint(lane.extent) * self.row <= NARROW_ROW
        varying = any(symbolic.varies(axis.extent) for axis in kernel.axes)
        return (kernel.outer[-2], 64) if narrow and not varying else (None, 1)

    def items(self, start: Point, begin: Register, end: Register) -> tuple[Index, Index]:
        """Write the loop over a range of items. Return how many there are, and the work of each."""
        kernel, builder, lane = self.kernel, self.builder, self.column
        run, length = self._rows_per_item()
        blocks = {axis: self.block if axis is lane else length if axis is run else 1 for axis in kernel.outer}
        spans = [symbolic.ceildiv(axis.extent, block) for axis, block in blocks.items()]
        extents = [start.size(span) for span in spans]
        with builder.loop(begin, end) as item:
            point, firsts = start, {}
            for (axis, block), coordinate in zip(blocks.items(), builder.unravel(item, extents)):
                if axis is lane or axis is run:
                    firsts[axis] = coordinate * block
                else:
                    point = point.at(axis, coordinate)
            point.hoist(self.roots)
            if lane is None:
                self.whole_rows(point)
            elif run is None:
                self._item(point, firsts[lane], {})
            else:
                self._run(point, lane, firsts[lane], run, firsts[run], length)
        if self.streamed:
            builder.call("llvm.x86.sse.sfence", "void", [])  # LLVM's own fences need not order such stores.
        work = (3 + _cost(kernel.scalars)) * (1 if kernel.fastest else self.width // 2) * self.row
        sides = [symbolic.minimum(axis.extent, block) for axis, block in blocks.items() if block > 1]
        return symbolic.product(spans), work * symbolic.product(sides)

    def _run(self, point: Point, lane: Axis, first: Register, run: Axis, top: Register, length: int) -> None:
        builder = self.builder
        height = builder.minimum(point.size(run.extent) - top, length)
        tiles = {load: self.scratch.reserve(4 * length * self.block, point) for load in self.transposed}
        for load, tile in tiles.items():
            source = point.at(lane, first).at(run, top).address(load.storage, load.index)
            width = builder.minimum(point.size(lane.extent) - first, self.block)
            stride = point.size(self.kernel.stride(load.index, lane) or 0)
            builder.call("transpose_float", "void", [width, height, source, stride, tile, self.block])
        with builder.loop(0, height) as line:
            row = point.at(run, line + top)
            row.hoist(self.roots)
            self._item(
                row, first, {x: builder.at(tile, "float", line * self.block) for x, tile in tiles.items()}
            )

    def _item(self, point: Point, first: Register, transposed: dict[Scalar, Register]) -> None:
        kernel, builder, lane = self.kernel, self.builder, self.column
        assert lane is not None
        extent = lane.extent
        size: Operand = self.block
        if isinstance(extent, int) and extent <= self.block:
            size = extent
        elif not isinstance(extent, int) or extent % self.block:
            size = self.builder.minimum(point.size(extent) - first, self.block)

        def columns(outer: Point) -> Iterator[tuple[Point, Register]]:
            for ((offset, mask),) in self.builder.vectors(size, self.width):
                yield outer.at(lane, first + offset, self.width, mask), offset

        narrow = hint(extent) <= self.width and isinstance(extent, int)
        if kernel.form is Form.MAP or narrow or self.row <= SHORT_COLUMN:
            for column, offset in columns(point):
                for load, line in transposed.items():
                    column.values[load] = builder.load(builder.at(line, "float", offset), "float", self.width)
                self.whole_rows(column)
        else:
            self._by_blocks(point, columns)

    def _inner_points(
        self, point: Point, roots: Sequence[Scalar], unroll: int, depth: int = 0
    ) -> Iterator[list[Point]]:
        """Open the inner loops. Yields the points of each turn of an innermost loop."""
        axes = self.kernel.inner
        if not axes:
            yield [point]
            return
        point.hoist(roots)
        extents = [axis.extent for axis in axes if isinstance(axis.extent, int)]
        if self.column and not depth and len(extents) == len(axes) and math.prod(extents) <= UNROLLED_POINTS:
            for place in itertools.product(*map(range, extents)):
                yield [functools.reduce(lambda inner, pair: inner.at(*pair), zip(axes, place), point)]
            return
        axis, extent = axes[depth], point.size(axes[depth].extent)
        if depth < len(axes) - 1:
            with self.builder.loop(0, extent) as position:
                yield from self._inner_points(point.at(axis, position), roots, unroll, depth + 1)
            return
        width = self.width if self.row_lanes else 1
        if self.row_lanes and unroll > 1 and isinstance(extent, int) and extent <= unroll * width:
            # One turn for a short row: its vectors are then added up before they meet the accumulator.
            tail = self.builder.lanes_below(extent % width, width) if extent % width else None
            offsets = range(0, extent, width)
            yield [point.at(axis, x, width, tail if x + width > extent else None) for x in offsets]
            return
        for turn in self.builder.vectors(extent, width, unroll):
            yield [point.at(axis, offset, width, mask) for offset, mask in turn]

    def _folds(self, reductions: list[Scalar]) -> list[Scalar]:
        return reductions + [scalar for scalar in self.kernel.scalars if scalar.op == "scan"]

    def _accumulated_in(self, fold: Scalar, unroll: int) -> dtypes.dtype:
        length = count(self.kernel.inner)
        limit = EXACT_ADDITIONS * (self.width if self.row_lanes else 1) * min(unroll, 2)
        # A length that may change can grow a good deal before its plan is built again.
        longest = symbolic.upper(length)
        bound = longest if isinstance(longest, int) else 8 * max(hint(length), 256)
        short = fold.op == "reduce" and bound <= limit
        wide = fold.dtype is dtypes.float32 and not short and (fold.detail == "sum" or fold.op == "scan")
        return dtypes.float64 if wide else fold.dtype

    def _identity(self, fold: Scalar, dtype: dtypes.dtype, width: int) -> Register:
        return self.builder.constant(identity(fold.detail, dtype), operations.register_type(dtype), width)

    def _absorb(
        self, fold: Scalar, total: Register, dtype: dtypes.dtype, points: Sequence[Point]
    ) -> Register:
        """Return `total` with the values at `points` folded in, pairwise first to shorten the chain."""
        values = [point.value(fold.operands[0]) for point in points]
        if self.row_lanes and (mask := points[-1].mask) is not None:
            values[-1] = self.builder.select(mask, values[-1], self._identity(fold, fold.dtype, 1))
        while len(values) > 1:
            values = [*values[2:], operations.combine(fold.detail, values[0], values[1], fold.dtype)]
        total = operations.combine(fold.detail, total, operations.cast(values[0], fold.dtype, dtype), dtype)
        if fold.op == "scan":
            points[0].values[fold] = operations.cast(total, dtype, fold.dtype)
        return total

    def _store(self, points: Sequence[Point], stores: Sequence[Store]) -> None:
        for point in points:
            # Everything is read before anything is written, since an output may lie over an input.
            for store in stores:
                for needed in store.needs:
                    point.value(needed)
            point.store_all(stores, self.streamed)

    def _pass_plan(
        self, reductions: list[Scalar], stores: list[Store]
    ) -> tuple[list[Scalar], list[Scalar], int]:
        """Return a pass's folds, the scalars it needs at each point, and how far to unroll it."""
        folds = self._folds(reductions)
        roots = [fold.operands[0] for fold in folds] + [needed for store in stores for needed in store.needs]
        light = _cost(self._per_element(roots)) <= LIGHT_BODY * self.copies
        return folds, roots, 4 if reductions and light else 1

    def _per_element(self, roots: Sequence[Scalar]) -> list[Scalar]:
        def settled(scalar: Scalar) -> bool:
            return self.kernel.dependence[scalar].isdisjoint(self.kernel.inner)

        return [scalar for scalar in scalars_in_order(roots, settled) if not settled(scalar)]

    def _worth_caching(self, roots: Sequence[Scalar], later: Sequence[Scalar]) -> list[Scalar]:
        """Return the costly values of this pass that later passes would compute again."""
        if not self.row_lanes or self.row > CACHED_ROW:
            return []
        own = set(self._per_element(roots))
        shared = [scalar for scalar in scalars_in_order(later, own.__contains__) if scalar in own]
        return [
            x for x in shared if x.dtype is not dtypes.bool_ and _cost(self._per_element([x])) >= CACHED_COST
        ]

    def whole_rows(self, point: Point) -> None:
        """Run every pass at one outer point, or one vector of them, with accumulators in registers."""
        kernel, builder = self.kernel, self.builder
        passes = [(*self._pass_plan(*own), own[1]) for own in kernel.passes] if kernel.inner else []
        lengths = {axis: symbolic.upper(axis.extent) or 0 for axis in kernel.inner}
        padded = tuple(
            symbolic.ceildiv(length, self.width) * self.width if axis is kernel.fastest else length
            for axis, length in lengths.items()
        )
        place = symbolic.ravel([axis.index for axis in kernel.inner], padded)
        cached: dict[Scalar, Register] = {}
        for number, (folds, roots, unroll, stores) in enumerate(passes):
            width = self.width if self.row_lanes else point.width
            types = {fold: self._accumulated_in(fold, unroll) for fold in folds}
            totals = {fold: Variable(self._identity(fold, dtype, width)) for fold, dtype in types.items()}
            later = [root for own in passes[number + 1 :] for root in own[1]]
            reused = [x for x in scalars_in_order(roots, cached.__contains__) if x in cached]
            kept = [x for x in self._worth_caching(roots, later) if x not in cached]
            cached |= {
                x: self.scratch.reserve(symbolic.product(padded) * max(x.dtype.itemsize, 4), point)
                for x in kept
            }
            for points in self._inner_points(point, roots, unroll):
                for inner in points:
                    for scalar in reused + kept:
                        element = operations.register_type(scalar.dtype)
                        address = builder.at(cached[scalar], element, inner.index(place))
                        if scalar in reused:
                            inner.values[scalar] = builder.load(address, element, width)
                        else:
                            builder.store(builder.splat(inner.value(scalar), width), address)
                    if number == min(1, len(passes) - 1) and len(passes) > 1:
                        self._prefetch_next_row(inner)
                for fold, total in totals.items():
                    total.set(self._absorb(fold, total.get(), types[fold], points))
                self._store(points, stores)
            for fold, total in totals.items():
                value = total.get()
                while self.row_lanes and value.width > 1:
                    half = value.width // 2
                    low, high = (builder.shuffle(value, value, range(i, i + half)) for i in (0, half))
                    value = operations.combine(fold.detail, low, high, types[fold])
                point.values[fold] = operations.cast(value, types[fold], fold.dtype)
        self._store([point], self.final_stores)

    def _prefetch_next_row(self, point: Point) -> None:
        """Later passes work from the cache; fetch the next row meanwhile, or memory would sit idle."""
        kernel = self.kernel
        if not self.row_lanes or not kernel.outer or self.row > CACHED_ROW:
            return
        for access in [x for x in kernel.accesses if x not in self.streamed]:
            stride = kernel.stride(access.index, kernel.outer[-1])
            large = hint(access.storage.nbytes) > self.builder.target.l2_bytes // 2
            if large and stride is not None and hint(stride) and point.lane_stride(access.index) == 1:
                ahead = (
                    access.index + stride
                    if isinstance(access, Scalar) or len(kernel.passes) == 2
                    else access.index
                )
                self.builder.prefetch(point.address(access.storage, ahead), 2)

    def _by_blocks(self, point: Point, columns: Columns) -> None:
        """Run every pass over a block of columns a few rows at a time, accumulating in scratch memory."""
        kernel, builder, width = self.kernel, self.builder, self.width
        # What is known for each column: the scratch array that holds it, and the dtype it is held in.
        arrays: dict[Scalar, tuple[Register, dtypes.dtype]] = {}

        def reserve(scalar: Scalar, dtype: dtypes.dtype) -> None:
            arrays[scalar] = self.scratch.reserve(self.block * dtype.itemsize, point), dtype

        def read(scalar: Scalar, offset: Register) -> Register:
            array, dtype = arrays[scalar]
            element = operations.memory_type(dtype)
            return operations.from_memory(
                builder.load(builder.at(array, element, offset), element, width), dtype
            )

        def write(scalar: Scalar, offset: Register, value: Register) -> None:
            array, dtype = arrays[scalar]
            bits = builder.splat(operations.to_memory(value, dtype), width)
            builder.store(bits, builder.at(array, bits.element, offset))

        def recall(
            column: Point, offset: Register, roots: Sequence[Scalar], unfinished: Sequence[Scalar]
        ) -> None:
            for scalar in scalars_in_order(roots, lambda x: x in arrays and x not in unfinished):
                if scalar in arrays and scalar not in unfinished:
                    column.values[scalar] = operations.cast(
                        read(scalar, offset), arrays[scalar][1], scalar.dtype
                    )

        for reductions, stores in kernel.passes:
            folds, roots, unroll = self._pass_plan(reductions, stores)
            inner = self._per_element(roots)
            per_column = [
                x
                for x in dict.fromkeys([*roots, *(needed for scalar in inner for needed in scalar.needs)])
                if x not in inner
                and self.column in kernel.dependence[x]
                and x.op != "load"
                and x not in arrays
            ]
            for fold in folds:
                reserve(fold, self._accumulated_in(fold, unroll))
            for scalar in per_column:
                reserve(scalar, scalar.dtype)
            for column, offset in columns(point) if folds or per_column else ():
                recall(column, offset, per_column, per_column)
                for scalar in per_column:
                    write(scalar, offset, column.value(scalar))
                for fold in folds:
                    write(fold, offset, self._identity(fold, arrays[fold][1], width))
            for rows in self._inner_points(
                point, roots, unroll * 2 if unroll > 1 and _cost(inner) <= 4 else unroll
            ):
                for row in rows:
                    row.hoist(roots)
                for column, offset in columns(point):
                    recall(column, offset, roots, folds)
                    points = [row.beside(column) for row in rows]
                    for fold in folds:
                        write(fold, offset, self._absorb(fold, read(fold, offset), arrays[fold][1], points))
                    self._store(points, stores)
        for column, offset in columns(point) if self.final_stores else ():
            recall(column, offset, [needed for store in self.final_stores for needed in store.needs], ())
            self._store([column], self.final_stores)
