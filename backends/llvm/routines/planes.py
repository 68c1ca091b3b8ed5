"""Depthwise convolution of an image with its channels first, with vectors along its rows.

A run of results, one under the other, shares its loads.
"""

from __future__ import annotations

from braze.backends.interface import RoutineInterface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import BYTES, Builder, Variable
from braze.backends.llvm.points import KernelCode, evaluated
from braze.backends.llvm.target import Target
from braze.ir.kernel import RoutineStep
from braze.ir.symbolic import ceildiv, hint

LONGEST_RUN = 14


def planes_kernel(step: RoutineStep, target: Target) -> KernelCode:
    node, builder, element = step.node, Builder(target), operations.memory_type(step.reads[0].dtype)
    (image, weight), result = (x.shape for x in node.operands), node.attributes["results"][0][0]
    lanes, tall, sizes = (
        target.vector_bytes // BYTES[element],
        hint(weight[1]),
        [*image, *result[2:], weight[2]],
    )
    stride, (down, across) = node.attributes["stride"][0], node.attributes["dilation"]
    run = min(LONGEST_RUN, max(target.registers - tall - 2, 4))
    run = -(-result[2] // -(-result[2] // run)) if isinstance(result[2], int) else run
    pairs = sorted((row * stride + tap * down, row, tap) for row in range(run) for tap in range(tall))
    interface = RoutineInterface(step, sizes)
    with builder.function("kernel", "void", ["ptr", "i64", "i64", "ptr"]) as (arguments, begin, end, _):
        slots = (builder.at(arguments, "i64", position) for position in range(1 << 30))
        pointers = {storage: builder.load(next(slots), "ptr") for storage in interface.storages}
        values = {symbol: builder.load(next(slots), "i64") for symbol in interface.symbols}
        source, taps, made = map(pointers.__getitem__, step.reads + step.writes)
        _, channels, height, width, rows, columns, wide = (evaluated(builder, x, values) for x in sizes)
        with builder.loop(begin, end) as plane, builder.loop(0, rows, run) as top:
            own_taps = builder.at(taps, element, plane % channels * tall * wide)
            # Past the last row it is repeated, and the results are not stored.
            lines = {
                line: (plane * height + builder.minimum(top * stride + line, height - 1)) * width
                for line, _, _ in pairs
            }
            with builder.loop(0, columns, lanes) as column:
                mask = builder.lanes_below(columns - column, lanes)
                totals = [Variable(builder.constant(0, element, lanes)) for _ in range(run)]
                with builder.loop(0, wide) as shift:
                    places = [builder.at(own_taps, element, shift + tap * wide) for tap in range(tall)]
                    factors = [builder.splat(builder.load(x, element), lanes) for x in places]
                    start = builder.at(source, element, column + shift * across)
                    for line, offset in lines.items():
                        value = builder.load(builder.at(start, element, offset), element, lanes, mask)
                        for _, row, tap in (pair for pair in pairs if pair[0] == line):
                            totals[row].set(builder.fma(value, factors[tap], totals[row].get()))
                for row, total in enumerate(totals):
                    with builder.when(top + row < rows):
                        place = (plane * rows + top + row) * columns + column
                        builder.store(total.get(), builder.at(made, element, place), mask)
    work = result[2] * ceildiv(result[3], lanes) * lanes * tall * weight[2]
    return KernelCode(builder.text(), interface, image[0] * image[1], work, 0, ())
