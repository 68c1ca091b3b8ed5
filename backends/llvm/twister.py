"""The Mersenne Twister, MT19937, in vectors. `key` is its 624 words, of which `position` have been used."""

from __future__ import annotations

from braze.backends.llvm.builder import Builder, Register, Variable
from braze.backends.llvm.target import Target

WORDS, SHIFT = 624, 397
PAIRS = 1024  # Drawn at a time for comparing, so that they stay in the L1 cache.


def library(target: Target) -> str:
    builder = Builder(target)
    for define in (_twist, _words, _below):
        define(builder)
    return builder.text()


def _right(word: Register, bits: int) -> Register:
    return word.builder.binary("lshr", word, bits)


def _twist(builder: Builder) -> None:
    with builder.function("twist", "void", ["ptr"]) as (key,):
        # Runs of words, and how far from each lie the next word and the one that it is mixed with.
        for first, end, following, far in (
            (0, WORDS - SHIFT, 1, SHIFT),
            (WORDS - SHIFT, WORDS - 1, 1, SHIFT - WORDS),
            (WORDS - 1, WORDS, 1 - WORDS, SHIFT - WORDS),
        ):
            width = min(builder.target.lanes, end - first)
            for ((offset, mask),) in builder.vectors(end - first, width):
                here = builder.at(key, "i32", offset + first)
                own, after, other = (
                    builder.load(builder.at(here, "i32", step), "i32", width, mask)
                    for step in (0, following, far)
                )
                joined = (own & 0x80000000) | (after & 0x7FFFFFFF)
                builder.store(other ^ _right(joined, 1) ^ (-(joined & 1) & 0x9908B0DF), here, mask)


def _words(builder: Builder) -> None:
    """Define `words(key, position, target, count)`, which returns the new position."""
    with builder.function("words", "i64", ["ptr", "i64", "ptr", "i64"]) as (key, start, target, count):
        position, done, lanes = Variable(start), Variable(builder.integer(0)), builder.target.lanes
        with builder.forever() as leave_if:
            leave_if(done.get() >= count)
            with builder.when(position.get() >= WORDS):
                builder.call("twist", "void", [key])
                position.set(builder.integer(0))
            used, written = position.get(), done.get()
            run = builder.minimum(WORDS - used, count - written)
            for ((offset, mask),) in builder.vectors(run, lanes):
                word = builder.load(builder.at(key, "i32", used + offset), "i32", lanes, mask)
                word ^= _right(word, 11)
                word ^= (word << 7) & 0x9D2C5680
                word ^= (word << 15) & 0xEFC60000
                builder.store(word ^ _right(word, 18), builder.at(target, "i32", written + offset), mask)
            position.set(used + run)
            done.set(written + run)
        builder.line(f"ret {position.get()}")


def _below(builder: Builder) -> None:
    """Define `below(key, position, target, count, limit)`: is 53 bits of each pair under the limit."""
    with builder.function("below", "i64", ["ptr", "i64", "ptr", "i64", "i64"]) as arguments:
        key, start, target, count, limit = arguments
        position, pairs, lanes = Variable(start), builder.stack(f"[{PAIRS} x i64]"), builder.target.lanes
        with builder.loop(0, count, PAIRS) as first:
            run = builder.minimum(count - first, PAIRS)
            position.set(builder.call("words", "i64", [key, position.get(), pairs, run * 2]))
            for ((offset, mask),) in builder.vectors(run, lanes):
                pair = builder.load(builder.at(pairs, "i64", offset), "i64", lanes, mask)
                bits = builder.intrinsic("fshl", pair, pair, 32) & (1 << 53) - 1  # The first word is high.
                builder.store((bits < limit).to("zext", "i8"), builder.at(target, "i8", first + offset), mask)
        builder.line(f"ret {position.get()}")
