"""Brings blocks of a product's operands into the form that the microkernels read."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import NamedTuple

from braze.backends.llvm import operations
from braze.backends.llvm.builder import Builder, Operand, Register
from braze.backends.llvm.microkernels import tiles_for
from braze.backends.llvm.points import Point
from braze.backends.llvm.target import NarrowDot
from braze.ir import dtypes
from braze.ir.kernel import Form, Kernel, Scalar, Scalars, Storage, Store, new_axis
from braze.ir.symbolic import Axis, Index, ceildiv, exact_quotient, same

STRIP = 48  # Rows per strip: a multiple of every tile's height, and of a vector's lanes.


class Span(NamedTuple):
    """A run of positions along an axis."""

    axis: Axis
    first: Operand
    size: Operand


@dataclass(frozen=True)
class Factor:
    """An operand: its load, its own axis and its depth, and its strides along them if they are plain."""

    load: Scalar
    axis: Axis
    depth: Axis
    stride: Index | None
    step: Index | None

    @classmethod
    def of(cls, kernel: Kernel, load: Scalar, axis: Axis, depth: Axis) -> Factor:
        if load.op != "load":  # It is computed a row at a time, as if it lay in rows.
            return cls(load, axis, depth, depth.extent, 1)
        return cls(load, axis, depth, kernel.stride(load.index, axis), kernel.stride(load.index, depth))

    @property
    def computed(self) -> bool:
        return self.load.op != "load"

    @property
    def panelled(self) -> bool:
        return not self.computed and self.load.storage.panelled

    @property
    def plain(self) -> bool:
        return self.stride is not None and self.step is not None

    @property
    def along_axis(self) -> bool:
        return self.stride is not None and same(self.stride, 1)

    @property
    def along_depth(self) -> bool:
        return self.step is not None and same(self.step, 1) and not self.along_axis

    def corner(self, point: Point, first: Operand, front: Operand) -> Register:
        return point.at(self.axis, first).at(self.depth, front).address(self.load.storage, self.load.index)

    def in_place(self, point: Point, first: Operand, front: Operand) -> list[Operand]:
        """Return the address, row stride and step of a block where it lies."""
        assert self.stride is not None and self.step is not None
        return [self.corner(point, first, front), point.size(self.stride), point.size(self.step)]


class Packer:
    group = 1  # How many neighbours along the depth make one element of a panel.

    def __init__(self, builder: Builder, dtype: dtypes.dtype) -> None:
        self.builder = builder
        self.dtype = dtype
        self.element = operations.register_type(dtype)
        self.tiles = tiles_for(builder.target, self.element)
        self.routine = self.element

    def words(self, depth: Operand) -> Operand:
        """Return how many elements a depth takes."""
        return depth if self.group == 1 else (depth + (self.group - 1)) // self.group

    def is_native(self, factor: Factor) -> bool:
        """Whether the microkernels can read an operand's elements as they are."""
        return factor.load.dtype is self.dtype and not factor.computed

    def in_place(self, point: Point, factor: Factor, first: Operand, front: Operand) -> list[Operand]:
        return factor.in_place(point, first, front)

    def rows(
        self, point: Point, factor: Factor, rows: Span, depth: Span, target: Register, row: Operand
    ) -> None:
        """Bring a block into rows that run along the depth."""
        if not factor.computed:
            return self.copy(point, factor.load, rows, depth, target, row)
        # Seen as whole vectors, the depth leaves no division in an index: a group's scale is one load.
        builder, lanes, dtype = self.builder, self.tiles.lanes, factor.load.dtype
        vector, lane = new_axis(ceildiv(factor.depth.extent, lanes)), new_axis(lanes)
        own = Kernel(
            Form.MAP, (*point.kernel.outer, vector, lane), (), (Store(Storage(dtype, 0), 0, factor.load),)
        )
        own = own.rewritten(Scalars(), {factor.depth: vector.index * lanes + lane.index})
        start, first = point.within(own, {}), builder.integer(depth.first) // lanes
        with builder.loop(0, rows.size) as line:
            source, place = (
                start.at(rows.axis, line + rows.first),
                builder.at(target, self.element, line * row),
            )
            source.hoist([own.stores[0].value])
            for ((offset, mask),) in builder.vectors(depth.size, lanes):
                cell = source.at(vector, first + offset // lanes).at(lane, 0, lanes, mask)
                value = builder.splat(cell.value(own.stores[0].value), lanes)
                value = value if mask is None else builder.select(mask, value, 0)
                # A narrow value is held as the float32 that equals it.
                value = value if self.group == 1 else (value.to("bitcast", "i32") >> 16).to("trunc", "i16")
                builder.store(value, builder.at(place, value.element, offset))

    def copy(
        self, point: Point, load: Scalar, slow: Span, fast: Span, target: Register, row: Operand,
        panel_size: Operand | None = None,
    ) -> None:  # fmt: skip
        """Copy a block, converting it, to rows that lie `row` apart: whole, or cut into panels."""
        builder, element, lanes, panel = self.builder, self.element, self.tiles.lanes, self.tiles.panel
        with builder.loop(0, slow.size) as line:
            source, start = point.at(slow.axis, line + slow.first), builder.at(target, element, line * row)
            for ((offset, mask),) in builder.vectors(fast.size, lanes):
                value = source.at(fast.axis, offset + fast.first, lanes, mask).load(load.storage, load.index)
                place = offset if panel_size is None else offset // panel * panel_size + offset % panel
                builder.store(builder.splat(value, lanes), builder.at(start, element, place))

    def pack(
        self, point: Point, factor: Factor, columns: Span, depth: Span, panels: Register, step: int,
        padded_depth: Operand, staging: Register,
    ) -> list[Operand]:  # fmt: skip
        """Lay a block out in panels whose lines lie `step` apart. Return its address, step and panel stride.

        `padded_depth` is whole vectors. `staging` has room for a vector's lanes times that.
        """
        builder, element, lanes, panel = self.builder, self.element, self.tiles.lanes, self.tiles.panel
        size = padded_depth * panel
        if not factor.along_depth or factor.stride is None:
            self.copy(point, factor.load, depth, columns, panels, step, size)
            return [panels, step, size]
        with builder.loop(0, columns.size, lanes) as column:
            few = Span(factor.axis, column + columns.first, builder.minimum(columns.size - column, lanes))
            if self.is_native(factor):
                source = self.in_place(point, factor, few.first, depth.first)[:2]
            else:
                source = [staging, padded_depth]
                self.rows(point, factor, few, depth, staging, padded_depth)
            target = builder.at(panels, element, column // panel * size + column % panel)
            builder.call(
                f"transpose_{element}", "void", [few.size, self.words(depth.size), *source, target, step]
            )
        return [panels, step, size]

    def widen(self, source: Register, dtype: dtypes.dtype, size: Operand, target: Register) -> None:
        """Convert a run of whole vectors."""
        builder, lanes, narrow = self.builder, self.tiles.lanes, operations.memory_type(dtype)
        with builder.loop(0, size, lanes) as offset:
            bits = builder.load(builder.at(source, narrow, offset), narrow, lanes)
            builder.store(operations.from_memory(bits, dtype), builder.at(target, self.element, offset))

    def stage(
        self, point: Point, factor: Factor, rows: Span, depth: Span, staging: Register, row_size: int
    ) -> list[Operand]:
        """Copy a strip of a broadcast operand. Return its address, row stride and step."""
        if factor.along_axis and factor.step is not None and self.is_native(factor):
            corner = factor.corner(point, rows.first, depth.first)
            turning = [depth.size, rows.size, corner, point.size(factor.step), staging, row_size]
            self.builder.call(f"transpose_{self.element}", "void", turning)
            return [staging, row_size, 1]
        if factor.along_axis:
            self.copy(point, factor.load, depth, rows, staging, STRIP)
            return [staging, 1, STRIP]
        self.rows(point, factor, rows, depth, staging, row_size)
        return [staging, row_size, 1]

    def offsets(self, point: Point, factor: Factor, span: Span, table: Register) -> None:
        """Tabulate how far each position of a span lies from the operand's corner."""
        builder, index = self.builder, factor.load.index
        corner = point.at(factor.axis, 0).at(factor.depth, 0)
        other = factor.depth if span.axis is factor.axis else factor.axis
        origin = corner.index(index)
        with builder.loop(0, span.size) as position:
            offset = point.at(other, 0).at(span.axis, position + span.first).index(index) - origin
            builder.store(offset, builder.at(table, "i64", position))


class GroupPacker(Packer):
    """For a narrow dot instruction. Neighbours along the depth share a word, and zeros fill the last."""

    def __init__(self, builder: Builder, dot: NarrowDot, depth: Axis) -> None:
        super().__init__(builder, dtypes.float32)
        self.group, self.routine, self.depth = dot.group, dot.name, depth

    def is_native(self, factor: Factor) -> bool:
        sizes = (factor.stride or 0, factor.depth.extent)
        return (
            factor.along_depth
            and not factor.computed
            and all(exact_quotient(x, self.group) is not None for x in sizes)
        )

    def in_place(self, point: Point, factor: Factor, first: Operand, front: Operand) -> list[Operand]:
        corner, stride, step = factor.in_place(point, first, front)
        return [corner, self.builder.binary("sdiv", stride, self.group), step]

    def copy(
        self, point: Point, load: Scalar, slow: Span, fast: Span, target: Register, row: Operand,
        panel_size: Operand | None = None,
    ) -> None:  # fmt: skip
        builder, lanes, panel, group = self.builder, self.tiles.lanes, self.tiles.panel, self.group
        across = slow.axis is self.depth

        def bits(line: Register, offset: Register, width: int, mask: Register) -> Register:
            source = point.at(slow.axis, line + slow.first).at(fast.axis, offset + fast.first, width, mask)
            value = builder.splat(source.load_bits(load.storage, load.index), width)
            return value if source.lane_stride(load.index) != 0 else builder.select(mask, value, 0)

        with builder.loop(0, self.words(slow.size) if across else slow.size) as line:
            start = builder.at(target, self.element, line * row)
            with builder.loop(0, fast.size if across else self.words(fast.size), lanes) as offset:
                if across:
                    mask, rows = (
                        builder.lanes_below(fast.size - offset, lanes),
                        [line * group + i for i in range(group)],
                    )
                    parts = [bits(x, offset, lanes, mask & (x < slow.size)).to("zext", "i32") for x in rows]
                    words = functools.reduce(
                        operator.or_, [x << 32 // group * i for i, x in enumerate(parts)]
                    )
                else:
                    mask = builder.lanes_below(fast.size - offset * group, lanes * group)
                    words = bits(line, offset * group, lanes * group, mask)
                place = offset if panel_size is None else offset // panel * panel_size + offset % panel
                builder.store(words, builder.at(start, self.element, place))
