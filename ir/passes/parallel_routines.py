"""Sorting and compacting written in primitives, with every element found on its own, as suits a GPU."""

from __future__ import annotations

import braze.ir as ir
from braze.ir import Index, Value, dtypes
from braze.ir.primitives.markers import store
from braze.ir.symbolic import ceildiv

# So many keys are sorted by comparing every pair.
RUN = 128
SCANNED = 2048


def ordered(keys: Value, count: Index) -> Value:
    """Return the positions of the first `count` of each row in a stable sort, by merging sorted runs."""
    rows, length = keys.shape
    if keys.numel() == 0 or count == 0:
        return ir.full((rows, count), 0, dtypes.int64)
    width = length if length <= RUN else RUN
    runs = 1 if length <= RUN else ceildiv(length, RUN)
    # The padding comes last, so it loses even to a key that equals it.
    keys = ir.pad(keys, [(0, 0), (0, runs * width - length)], keys.dtype.highest).reshape((rows, runs, width))
    within = _by_counting(keys)
    places = within + (width * ir.iota(within.shape, 1)).to(dtypes.int32)
    keys = ir.gather_along(keys, 2, within)
    while runs > 1:
        while width // 2 >= count:
            width //= 2
        keys, places = (_paired(x.narrow(2, 0, width)) for x in (keys, places))
        sources = _merged(keys, int(width), 2 * width if width < count else width)
        keys, places = (ir.gather_along(x, 2, sources) for x in (keys, places))
        _, runs, width = keys.shape
    return places.narrow(1, 0, 1).narrow(2, 0, count).reshape((rows, count)).to(dtypes.int64)


def _by_counting(keys: Value) -> Value:
    """Order each run: a key's rank is the number of those that go before it."""
    own, other = keys.unsqueeze(3), keys.unsqueeze(2)
    square = (keys.shape[2],) * 2
    ahead = ir.where(ir.iota(square, 1) < ir.iota(square, 0), other <= own, other < own)
    at = ir.coordinates(keys.shape)
    ranks = ir.reduce("sum", ahead.to(dtypes.int32), 3)
    return ir.scatter(ir.full(keys.shape, 0, dtypes.int32), at[2], [*at[:2], ranks], distinct=True)


def _paired(runs: Value) -> Value:
    rows, count, width = runs.shape
    pairs = ceildiv(count, 2)
    even = ir.pad(runs, [(0, 0), (0, 2 * pairs - count), (0, 0)], runs.dtype.highest)
    return store(even.reshape((rows, pairs, 2 * width)), row_major=True)


def _merged(pairs: Value, width: int, kept: Index) -> Value:
    """Return where the first `kept` of each pair of runs come from.

    For each place, a binary search finds how many of the elements ahead of it are from the first run.
    """
    place = ir.iota((*pairs.shape[:2], kept), 2)
    taken, most = ir.maximum(place - width, 0), ir.minimum(place, width)

    def first_wins(first: Value, second: Value) -> Value:
        first, second = (ir.minimum(ir.maximum(x, 0), width - 1) for x in (first, second))
        return ir.gather_along(pairs, 2, first) <= ir.gather_along(pairs, 2, second + width)

    for bit in reversed(range(width.bit_length())):
        trial = taken + (1 << bit)
        taken = ir.where((trial <= most) & first_wins(trial - 1, place - trial), trial, taken)
    others = place - taken
    from_first = (others >= width) | ((taken < width) & first_wins(taken, others))
    return ir.where(from_first, taken, others + width)


def compacted(mask: Value, room: Index) -> list[Value]:
    """Return the first `room` positions where a vector is true, then zeros; and their whole count."""
    (length,) = mask.shape
    total = ir.reduce("sum", mask.to(dtypes.int64), 0)
    if length == 0:
        return [ir.full((room,), 0, dtypes.int64), total]
    # A scan of one long row would leave all but one program idle.
    blocks = ceildiv(length, SCANNED)
    flags = ir.pad(mask, [(0, blocks * SCANNED - length)]).reshape((blocks, SCANNED)).to(dtypes.int32)
    within = ir.scan("sum", flags, 1)
    counts = within.narrow(1, SCANNED - 1, 1).to(dtypes.int64)
    ranks = (ir.scan("sum", counts, 0) - counts + within).reshape((blocks * SCANNED,)).narrow(0, 0, length)
    wanted = mask & (ranks <= room)
    # All the others write the same zero, to a spare place.
    positions, places = ir.where(wanted, ir.iota((length,), 0), 0), ir.where(wanted, ranks - 1, room)
    result = ir.scatter(ir.full((room + 1,), 0, dtypes.int64), positions, [places], distinct=True)
    return [result.narrow(0, 0, room), total]
