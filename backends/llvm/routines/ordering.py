"""Stable sorting and selection of rows of integer keys, and compaction of a mask.

A short row is sorted by counting, in vectors, the keys below each. A long one is sorted a digit at a time,
over only the bits in which its keys differ. A few leading keys are kept in a sorted list that most keys fail
to enter; more are found by narrowing down on the last of them, a digit at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from braze.backends.llvm.builder import BYTES, Builder, Operand, Register, Variable
from braze.ir.symbolic import Index

COUNTED_ROW = 192
LISTED_KEYS, LISTED_KEYS_OF_LONG_ROW = 32, 128
DIGIT_BITS = 11
SLACK = 64  # Elements past the end of each scratch array, for whole vectors to land in.


def scratch_bytes(length: Index, key_bytes: int) -> Index:
    return 2 * (length + SLACK) * (key_bytes + 4) + (4 << DIGIT_BITS)


class _Pairs(NamedTuple):
    keys: Register
    places: Register


def _wide(key: Register) -> Register:
    return key if key.element == "i64" else key.to("sext", "i64")


def _lanes_of(truths: Register) -> Register:
    """Return a bit for each lane."""
    return truths.builder.emit(f"bitcast {truths} to i{truths.width}", f"i{truths.width}").to("zext", "i64")


def _bit_length(value: Register) -> Register:
    builder = value.builder
    return 64 - builder.call("llvm.ctlz.i64", "i64", [value, builder.constant(0, "i1")])


def _set_lanes(builder: Builder, truths: Register) -> Iterator[Register]:
    """Loop over the numbers of the lanes that are true."""
    bits = Variable(_lanes_of(truths))
    with builder.forever() as leave_if:
        leave_if((left := bits.get()).equals(0))
        bits.set(left & (left - 1))
        yield builder.call("llvm.cttz.i64", "i64", [left, builder.constant(1, "i1")])


class _Sorter:
    def __init__(self, builder: Builder, element: str, length: Register, scratch: Register) -> None:
        self.builder, self.element, self.length = builder, element, length
        self.lanes = builder.target.vector_bytes // BYTES[element]
        self.counts, room = scratch, length + SLACK
        keys = builder.at(scratch, "i32", 1 << DIGIT_BITS)
        places = builder.at(keys, element, room * 2)
        self.first = _Pairs(keys, places)
        self.second = _Pairs(builder.at(keys, element, room), builder.at(places, "i32", room))

    def key(self, keys: Register, at: Operand) -> Register:
        return self.builder.read(keys, self.element, at)

    def vector(self, keys: Register, at: Register, mask: Register | None) -> Register:
        return self.builder.load(self.builder.at(keys, self.element, at), self.element, self.lanes, mask)

    def put(self, pairs: _Pairs, at: Register, key: Register, place: Register) -> None:
        self.builder.write(pairs.keys, at, key)
        self.builder.write(pairs.places, at, place if place.element == "i32" else place.to("trunc", "i32"))

    def span(self, keys: Register, count: Register) -> tuple[Register, Register]:
        """Return the least key, and the bits that the others' distances from it take."""
        builder, first = self.builder, self.builder.splat(self.key(keys, 0), self.lanes)
        ends = {"smin": Variable(first), "smax": Variable(first)}
        for ((offset, mask),) in builder.vectors(count, self.lanes):
            own = self.vector(keys, offset, mask)
            for name, end in ends.items():
                end.set(
                    builder.intrinsic(
                        name, end.get(), own if mask is None else builder.select(mask, own, first)
                    )
                )
        low, high = (
            _wide(builder.call(f"llvm.vector.reduce.{name}.{first.suffix}", self.element, [end.get()]))
            for name, end in ends.items()
        )
        return low, _bit_length(high - low)

    def digit(self, key: Register, low: Register, shift: Register, digits: Register) -> Register:
        return self.builder.binary("lshr", _wide(key) - low, shift) & (digits - 1)

    def tally(
        self, keys: Register, count: Register, low: Register, shift: Register, digits: Register
    ) -> None:
        builder = self.builder
        with builder.loop(0, digits, 16) as at:
            builder.store(builder.constant(0, "i32", 16), builder.at(self.counts, "i32", at))
        with builder.loop(0, count) as at:
            digit = self.digit(self.key(keys, at), low, shift, digits)
            builder.write(self.counts, digit, builder.read(self.counts, "i32", digit) + 1)

    def widest_digit(self, count: Register) -> Register:
        return self.builder.intrinsic("smax", self.builder.minimum(_bit_length(count) - 1, DIGIT_BITS), 4)

    def number(self, count: Register) -> None:
        """Fill the first pairs' places with 0, 1, 2 and so on."""
        builder = self.builder
        with builder.loop(0, count, 16) as at:
            places = builder.sequence(range(16), "i32") + at.to("trunc", "i32")
            builder.store(places, builder.at(self.first.places, "i32", at))

    def by_counting(self, keys: Register, count: Register, wanted: Register, result: Register) -> None:
        builder, element, lanes = self.builder, self.element, self.lanes
        with builder.loop(0, count, lanes) as offset:
            present = builder.lanes_below(count - offset, lanes)
            own, ranks = self.vector(keys, offset, present), Variable(builder.constant(0, element, lanes))
            end, numbers = builder.minimum(offset + lanes, count), builder.sequence(range(lanes), "i32")
            for first, last in ((0, offset), (offset, end), (end, count)):
                with builder.loop(first, last) as at:
                    other = self.key(keys, at)
                    if first is offset:
                        below = (own > other) | (
                            own.equals(other) & (numbers > (at - offset).to("trunc", "i32"))
                        )
                    else:
                        below = own > other if first is end else own >= other
                    ranks.set(ranks.get() + below.to("zext", element))
            targets = _wide(ranks.get())
            places = builder.load(builder.at(self.first.places, "i32", offset), "i32", lanes).to(
                "zext", "i64"
            )
            builder.store(places, builder.at(result, "i64", targets), present & (targets < wanted))

    def by_digits(self, keys: Register, count: Register, wanted: Register, result: Register) -> None:
        builder = self.builder
        (low, bits), widest = self.span(keys, count), self.widest_digit(count)
        passes = (bits + widest - 1) // widest
        width = (bits + passes - 1) // builder.intrinsic("smax", passes, 1)
        digits, source, places = builder.integer(1) << width, Variable(keys), Variable(self.first.places)
        with builder.loop(0, passes) as turn:
            even, shift, given = (turn & 1).equals(0), turn * width, _Pairs(source.get(), places.get())
            target = _Pairs(*(builder.select(even, *pair) for pair in zip(self.second, self.first)))
            self.tally(given.keys, count, low, shift, digits)
            total = Variable(builder.constant(0, "i32"))
            with builder.loop(0, digits) as digit:
                own = builder.read(self.counts, "i32", digit)
                builder.write(self.counts, digit, total.get())
                total.set(total.get() + own)
            with builder.loop(0, count) as at:
                key = self.key(given.keys, at)
                digit = self.digit(key, low, shift, digits)
                slot = builder.read(self.counts, "i32", digit)
                builder.write(self.counts, digit, slot + 1)
                self.put(target, slot.to("zext", "i64"), key, builder.read(given.places, "i32", at))
            source.set(target.keys)
            places.set(target.places)
        self.deliver(places.get(), wanted, result)

    def deliver(self, places: Register, count: Register, result: Register) -> None:
        builder = self.builder
        for ((offset, mask),) in builder.vectors(count, 8):
            own = builder.load(builder.at(places, "i32", offset), "i32", 8, mask)
            builder.store(own.to("zext", "i64"), builder.at(result, "i64", offset), mask)

    def by_listing(self, keys: Register, wanted: Register, result: Register) -> None:
        builder, listed = self.builder, self.first

        def insert(at: Register, size: Register) -> None:
            key, slot = self.key(keys, at), Variable(size)
            with builder.forever() as leave_if:
                leave_if((here := slot.get()).equals(0))
                leave_if((earlier := self.key(listed.keys, here - 1)) <= key)
                self.put(listed, here, earlier, builder.read(listed.places, "i32", here - 1))
                slot.set(here - 1)
            self.put(listed, slot.get(), key, at)

        with builder.loop(0, wanted) as at:
            insert(at, at)
        # A key that enters pushes the last one into a spare slot.
        with builder.loop(wanted, self.length, self.lanes) as offset:
            present = builder.lanes_below(self.length - offset, self.lanes)
            entering = present & (self.vector(keys, offset, present) < self.key(listed.keys, wanted - 1))
            for lane in _set_lanes(builder, entering):
                insert(offset + lane, wanted)
        self.deliver(listed.places, wanted, result)

    def place_of(self, keys: Register, rank: Register) -> Register:
        """Return the position of the key that has this rank."""
        builder = self.builder
        source, count, left = Variable(keys), Variable(self.length), Variable(rank)
        self.number(self.length)
        with builder.forever() as leave_if:
            given, size = source.get(), count.get()
            low, bits = self.span(given, size)
            leave_if(bits.equals(0))
            width = builder.minimum(self.widest_digit(size), bits)
            shift, digits, chosen = bits - width, builder.integer(1) << width, Variable(builder.integer(0))
            self.tally(given, size, low, shift, digits)
            with builder.forever() as found_if:
                own = builder.read(self.counts, "i32", chosen.get()).to("zext", "i64")
                found_if(left.get() < own)
                left.set(left.get() - own)
                chosen.set(chosen.get() + 1)
            count.set(builder.integer(0))
            with builder.loop(0, size, self.lanes) as offset:
                present = builder.lanes_below(size - offset, self.lanes)
                staying = self.digit(self.vector(given, offset, present), low, shift, digits).equals(
                    chosen.get()
                )
                for lane in _set_lanes(builder, present & staying):
                    place = builder.read(self.first.places, "i32", offset + lane)
                    self.put(self.first, count.get(), self.key(given, offset + lane), place)
                    count.set(count.get() + 1)
            source.set(self.first.keys)
        return builder.read(self.first.places, "i32", left.get()).to("zext", "i64")

    def keep_leading(self, keys: Register, wanted: Register) -> None:
        """Copy the `wanted` first keys of the order into the first pairs, as they lie in the row."""
        builder, last = self.builder, self.place_of(keys, wanted - 1)
        limit, count = self.key(keys, last), Variable(builder.integer(0))
        with builder.loop(0, self.length) as at:
            key = self.key(keys, at)
            self.put(self.first, count.get(), key, at)
            count.set(count.get() + ((key < limit) | (key.equals(limit) & (at <= last))).to("zext", "i64"))


def order(builder: Builder, name: str, element: str) -> None:
    with builder.function(name, "void", ["ptr"] * 2 + ["i64"] * 4 + ["ptr"]) as arguments:
        rows, results, length, wanted, begin, end, scratch = arguments
        sorter = _Sorter(builder, element, length, scratch)
        lists = (wanted <= LISTED_KEYS) & (wanted * 8 <= length)
        lists = lists | ((wanted <= LISTED_KEYS_OF_LONG_ROW) & (wanted * wanted * 4 <= length))
        selects = (wanted * 4 <= length) & (length > COUNTED_ROW)
        with builder.when(wanted > 0), builder.loop(begin, end) as row:
            keys, result = builder.at(rows, element, row * length), builder.at(results, "i64", row * wanted)
            with builder.when(lists):
                sorter.by_listing(keys, wanted, result)
            with builder.when(lists ^ 1):
                with builder.when(selects):
                    sorter.keep_leading(keys, wanted)
                with builder.when(selects ^ 1):
                    sorter.number(length)
                keys, count = (
                    builder.select(selects, sorter.first.keys, keys),
                    builder.select(selects, wanted, length),
                )
                with builder.when(count <= COUNTED_ROW):
                    sorter.by_counting(keys, count, wanted, result)
                with builder.when(count > COUNTED_ROW):
                    sorter.by_digits(keys, count, wanted, result)


def ranked(builder: Builder, name: str, element: str) -> None:
    with builder.function(name, "void", ["ptr"] * 3 + ["i64"] * 4 + ["ptr"]) as arguments:
        rows, ranks, results, length, _, begin, end, scratch = arguments
        sorter = _Sorter(builder, element, length, scratch)
        with builder.loop(begin, end) as row:
            place = sorter.place_of(builder.at(rows, element, row * length), builder.read(ranks, "i64", row))
            builder.write(results, row, place)


def compact(builder: Builder, name: str, element: str) -> None:
    with builder.function(name, "void", ["ptr"] * 3 + ["i64"] * 4 + ["ptr"]) as arguments:
        mask, result, total, length, room, *_ = arguments
        count, lanes = Variable(builder.integer(0)), 32
        for ((offset, present),) in builder.vectors(length, lanes):
            for lane in _set_lanes(
                builder, builder.load(builder.at(mask, "i8", offset), "i8", lanes, present).differs(0)
            ):
                with builder.when(count.get() < room):
                    builder.write(result, count.get(), offset + lane)
                count.set(count.get() + 1)
        with builder.loop(count.get(), room) as at:
            builder.write(result, at, 0)
        builder.write(total, 0, count.get())
