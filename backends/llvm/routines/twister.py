"""The Mersenne Twister, MT19937, in vectors.

Its state is 624 words, and then three 64-bit fields: how many have been used, a normal draw held in reserve,
and whether there is one.
"""

from __future__ import annotations

from braze.backends.llvm.builder import Builder, Register, Variable
from braze.backends.llvm.target import Target

WORDS, SHIFT = 624, 397
POSITION, SPARE, HAS_SPARE = range(WORDS // 2, WORDS // 2 + 3)


def library(target: Target) -> str:
    builder = Builder(target)
    _twist(builder)
    _words(builder)
    return builder.text()


def tempered(word: Register) -> Register:
    word ^= _right(word, 11)
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ _right(word, 18)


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
    """Define `words(state, target, count)`."""
    with builder.function("words", "void", ["ptr", "ptr", "i64"]) as (state, target, count):
        position, done = Variable(builder.read(state, "i64", POSITION)), Variable(builder.integer(0))
        with builder.forever() as leave_if:
            leave_if(done.get() >= count)
            with builder.when(position.get() >= WORDS):
                builder.call("twist", "void", [state])
                position.set(builder.integer(0))
            used, written = position.get(), done.get()
            run = builder.minimum(WORDS - used, count - written)
            for ((offset, mask),) in builder.vectors(run, builder.target.lanes):
                word = builder.load(
                    builder.at(state, "i32", used + offset), "i32", builder.target.lanes, mask
                )
                builder.store(tempered(word), builder.at(target, "i32", written + offset), mask)
            position.set(used + run)
            done.set(written + run)
        builder.write(state, POSITION, position.get())
