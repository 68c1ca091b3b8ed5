"""Depthwise convolution and its weights' gradient, with vectors along the channels.

A run of neighbouring results shares its loads: each element of an image's row is read once for all the taps
that meet it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from braze.backends.interface import RoutineInterface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import BYTES, Builder, Operand, Register, Variable
from braze.backends.llvm.points import KernelCode, routine_function
from braze.backends.llvm.target import Target
from braze.ir.kernel import RoutineStep
from braze.ir.symbolic import ceildiv, exact_quotient, hint

LONGEST_RUN = 8


class _Depthwise:
    def __init__(self, step: RoutineStep, target: Target) -> None:
        node = step.node
        self.step, self.builder = step, Builder(target)
        self.element = operations.memory_type(step.reads[0].dtype)
        self.lanes = target.vector_bytes // BYTES[self.element]
        self.stride, self.dilation = node.attributes["stride"], node.attributes["dilation"]
        self.forward = node.primitive.name == "depthwise"
        given, made = node.operands[1].shape, node.attributes["results"][0][0]
        (taps, width, channels), response = (given, made) if self.forward else (made, given)
        self.width, self.masked = hint(width), exact_quotient(channels, self.lanes) is None
        self.sizes = [*response[:3], channels, taps, *node.operands[0].shape[1:3]]
        longest = min(LONGEST_RUN, max(target.registers - self.width - 2, 4))
        self.run: Any = (
            ceildiv(response[2], ceildiv(response[2], longest)) if isinstance(response[2], int) else longest
        )

    def code(self) -> KernelCode:
        builder, interface = self.builder, RoutineInterface(self.step, self.sizes)
        with routine_function(builder, self.step, interface, self.sizes) as (arrays, known, (begin, end, _)):
            (self.image, self.given, self.made), self.known = arrays, known
            with builder.loop(begin, end) as item:
                (self._row if self.forward else self._taps)(item)
        batch, rows, columns, channels, taps = self.sizes[:5]
        items = batch * rows if self.forward else ceildiv(channels, self.lanes) * taps
        work = columns * self.width * (channels * taps if self.forward else batch * rows * self.lanes)
        return KernelCode(builder.text(), interface, items, work, 0, ())

    def _place(self, array: Register, position: Operand, channel: Register) -> Register:
        return self.builder.at(array, self.element, self.known[3] * position + channel)

    def _mask(self, channel: Register) -> Register | None:
        return self.builder.lanes_below(self.known[3] - channel, self.lanes) if self.masked else None

    def _runs(self) -> Iterator[tuple[Register, int]]:
        """Cover a row of results with whole runs, and then with what is left."""
        columns = self.sizes[2] if isinstance(self.sizes[2], int) else self.known[2]
        whole = columns // self.run * self.run
        rest = (columns - whole if isinstance(columns, int) else 0) or 1
        for first, last, run in ((0, whole, self.run), (whole, columns, rest)):
            with self.builder.loop(first, last, run) as column:
                yield column, run

    def _meetings(
        self, sample: Register, row: Register, tap: Register, column: Register, run: int, channel: Register
    ) -> Iterator[tuple[int, int, Register]]:
        """Yield each result of a run with each tap of one row of the kernel, and the element between them."""
        height, width = self.known[5:]
        first = (
            sample * height + row * self.stride[0] + tap * self.dilation[0]
        ) * width + column * self.stride[1]
        pairs = [
            (x * self.stride[1] + k * self.dilation[1], x, k) for x in range(run) for k in range(self.width)
        ]
        start, loaded, mask = (
            self._place(self.image, first, channel),
            dict[int, Register](),
            self._mask(channel),
        )
        for offset, result, k in sorted(pairs):
            if offset not in loaded:
                place = self.builder.at(start, self.element, self.known[3] * offset)
                loaded[offset] = self.builder.load(place, self.element, self.lanes, mask)
            yield result, k, loaded[offset]

    def _zeros(self, count: int) -> list[Variable]:
        return [Variable(self.builder.constant(0, self.element, self.lanes)) for _ in range(count)]

    def _vectors(self, array: Register, first: Register, count: int, channel: Register) -> list[Register]:
        places = [self._place(array, first + position, channel) for position in range(count)]
        return [self.builder.load(place, self.element, self.lanes, self._mask(channel)) for place in places]

    def _row(self, item: Register) -> None:
        builder, (_, rows, columns, channels, taps) = self.builder, self.known[:5]
        sample, row = item // rows, item % rows
        for column, run in self._runs():
            with builder.loop(0, channels, self.lanes) as channel:
                totals = self._zeros(run)
                with builder.loop(0, taps) as tap:
                    weights = self._vectors(self.given, tap * self.width, self.width, channel)
                    for x, k, value in self._meetings(sample, row, tap, column, run, channel):
                        totals[x].set(builder.fma(value, weights[k], totals[x].get()))
                for x, total in enumerate(totals):
                    builder.store(
                        total.get(),
                        self._place(self.made, item * columns + column + x, channel),
                        self._mask(channel),
                    )

    def _taps(self, item: Register) -> None:
        builder, (batch, rows, columns, _, taps) = self.builder, self.known[:5]
        channel, tap, totals = item // taps * self.lanes, item % taps, self._zeros(self.width)
        with builder.loop(0, batch * rows) as line:
            sums = self._zeros(self.width)  # Summing each row apart keeps rounding errors small.
            for column, run in self._runs():
                responses = self._vectors(self.given, line * columns + column, run, channel)
                for x, k, value in self._meetings(line // rows, line % rows, tap, column, run, channel):
                    sums[k].set(builder.fma(value, responses[x], sums[k].get()))
            for total, own in zip(totals, sums):
                total.set(total.get() + own.get())
        for k, total in enumerate(totals):
            builder.store(
                total.get(), self._place(self.made, tap * self.width + k, channel), self._mask(channel)
            )


def depthwise_kernel(step: RoutineStep, target: Target) -> KernelCode:
    return _Depthwise(step, target).code()
