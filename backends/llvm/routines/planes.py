"""Depthwise convolution of an image with its channels first, with vectors along its rows.

A tile is copied to the L1 cache with its padding. There results under one another share their loads.
"""

from __future__ import annotations

from braze.backends.interface import RoutineInterface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import BYTES, Builder, Variable
from braze.backends.llvm.points import KernelCode, routine_function
from braze.backends.llvm.target import Target
from braze.ir.kernel import RoutineStep
from braze.ir.symbolic import ceildiv, hint

LONGEST_RUN = 14
TILE_COLUMNS = 128


def planes_kernel(step: RoutineStep, target: Target) -> KernelCode:
    node, builder, element = step.node, Builder(target), operations.memory_type(step.reads[0].dtype)
    (image, weight), result = (x.shape for x in node.operands), node.attributes["results"][0][0]
    lanes, (tall, wide) = target.vector_bytes // BYTES[element], map(hint, weight[1:])
    stride, (down, across) = node.attributes["stride"][0], node.attributes["dilation"]
    above, left = node.attributes["before"]
    run = min(LONGEST_RUN, max(target.registers - tall - 2, 4))
    run = -(-result[2] // -(-result[2] // run)) if isinstance(result[2], int) else run
    pairs = sorted((row * stride + tap * down, row, tap) for row in range(run) for tap in range(tall))
    lines, reach = pairs[-1][0] + 1, (wide - 1) * across
    pitch = TILE_COLUMNS + -(-reach // lanes) * lanes
    interface = RoutineInterface(step, sizes := [*image, *result[2:]])
    with routine_function(builder, step, interface, sizes) as (arrays, known, (begin, end, tile)):
        (source, taps, made), (_, channels, height, width, rows, columns) = arrays, known
        with (
            builder.loop(begin, end) as plane,
            builder.loop(0, rows, run) as top,
            builder.loop(0, columns, TILE_COLUMNS) as edge,
        ):
            own_taps = builder.at(taps, element, plane % channels * tall * wide)
            count = builder.minimum(columns - edge, TILE_COLUMNS)
            with builder.loop(0, count + reach, lanes) as column:
                x = edge + column - left
                within = builder.lanes_below(width - x, lanes) ^ builder.lanes_below(0 - x, lanes)
                with builder.loop(0, lines) as line:
                    y = top * stride + line - above
                    place = builder.at(source, element, (plane * height + y) * width + x)
                    value = builder.load(
                        place, element, lanes, builder.select((y >= 0) & (y < height), within, 0)
                    )
                    builder.prefetch(builder.at(place, element, width * lines), 2)
                    builder.store(value, builder.at(tile, element, line * pitch + column))
            with builder.loop(0, count, lanes) as column:
                totals = [Variable(builder.constant(0, element, lanes)) for _ in range(run)]
                with builder.loop(0, wide) as shift:
                    places = [builder.at(own_taps, element, shift + tap * wide) for tap in range(tall)]
                    factors = [builder.splat(builder.load(x, element), lanes) for x in places]
                    start, loaded = builder.at(tile, element, column + shift * across), {}
                    for offset, row, tap in pairs:
                        if offset not in loaded:
                            loaded[offset] = builder.load(
                                builder.at(start, element, offset * pitch), element, lanes
                            )
                        totals[row].set(builder.fma(loaded[offset], factors[tap], totals[row].get()))
                mask = builder.lanes_below(count - column, lanes)
                for row, total in enumerate(totals):
                    with builder.when(top + row < rows):
                        place = (plane * rows + top + row) * columns + edge + column
                        builder.store(total.get(), builder.at(made, element, place), mask)
    work = result[2] * ceildiv(result[3], lanes) * lanes * tall * wide
    return KernelCode(
        builder.text(), interface, image[0] * image[1], work, lines * pitch * BYTES[element], ()
    )
