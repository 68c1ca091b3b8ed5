"""Turn a twister's words into numbers, using the words that PyTorch's CPU kernels would, in their order.

Each routine takes one record: the twister's state, where to write, a count, two reals and two integers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from braze.backends.llvm.builder import Builder, Operand, Register, Variable
from braze.backends.llvm.math_functions import transcendental
from braze.backends.llvm.routines.twister import HAS_SPARE, POSITION, SPARE, WORDS, tempered
from braze.backends.llvm.target import Target

RECORD = "3q2d2q"
CHUNK = 1024  # Elements drawn at a time, so that their words stay in the L1 cache.
# PyTorch applies the Box-Muller transform to this many uniforms at a time.
NORMAL_BLOCK = 16


def _math(name: str, *operands: Register) -> Register:
    return transcendental(name, operands)


class Stream(NamedTuple):
    builder: Builder
    state: Register
    target: Register
    total: Register
    reals: tuple[Register, Register]
    integers: tuple[Register, Register]

    def vectors(self, element: str, width: int) -> Iterator[tuple[Register, Register, Register | None]]:
        """Loop over the results. Yield each vector's position, its bits of one word or two, and its mask."""
        builder, words = self.builder, self.builder.stack(f"[{CHUNK + 16} x i64]")
        with builder.loop(0, self.total, CHUNK) as first:
            run = builder.minimum(self.total - first, CHUNK)
            builder.call("words", "void", [self.state, words, run * (2 if element == "i64" else 1)])
            with builder.loop(0, run, width) as offset:
                bits = builder.load(builder.at(words, element, offset), element, width)
                bits = (
                    builder.intrinsic("fshl", bits, bits, 32) if element == "i64" else bits
                )  # First is high.
                yield first + offset, bits, builder.lanes_below(run - offset, width)

    def put(self, position: Register, values: Register, mask: Register | None = None) -> None:
        self.builder.store(values, self.builder.at(self.target, values.element, position), mask)

    def word(self) -> Register:
        builder = self.builder
        with builder.when(builder.read(self.state, "i64", POSITION) >= WORDS):
            builder.call("twist", "void", [self.state])
            builder.write(self.state, POSITION, 0)
        builder.write(self.state, POSITION, (position := builder.read(self.state, "i64", POSITION)) + 1)
        return tempered(builder.read(self.state, "i32", position))

    def uniform(self) -> Register:
        return _unit((self.word().to("zext", "i64") << 32) | self.word().to("zext", "i64"))

    def normal(self) -> Register:
        builder = self.builder
        result, spare = (
            Variable(builder.read(self.state, "double", SPARE)),
            builder.read(self.state, "i64", HAS_SPARE),
        )
        builder.write(self.state, HAS_SPARE, spare ^ 1)
        with builder.when(spare.equals(0)):
            angle = self.uniform() * math.tau
            radius = builder.intrinsic("sqrt", _math("log1p", -self.uniform()) * -2.0)
            builder.write(self.state, SPARE, radius * _math("sin", angle))
            result.set(radius * _math("cos", angle))
        return result.get()

    def parameter(self, number: int, position: Register) -> Register:
        """Read an element of a float64 tensor whose address is one of the integers."""
        return self.builder.read(self.integers[number].to("inttoptr", "ptr"), "double", position)


def _unit(bits: Register) -> Register:
    """Return a float from one word, or a double from two, in [0, 1)."""
    digits, element = (53, "double") if bits.element == "i64" else (24, "float")
    return (bits & (1 << digits) - 1).to("sitofp", element) * 2.0**-digits


def _narrowed(value: Register, element: str) -> Register:
    return value if element == "double" else value.to("fptrunc", element)


def _uniform(stream: Stream, element: str) -> None:
    builder, (low, high) = stream.builder, (_narrowed(x, element) for x in stream.reals)
    for position, bits, mask in stream.vectors("i64" if element == "double" else "i32", builder.target.lanes):
        unit, span = _unit(bits), high - low
        if element == "float":  # One rounding, as a fused multiply-add gives.
            unit, span = unit.to("fpext", "double"), span.to("fpext", "double")
        numbers = _narrowed(
            unit * span + (low if element == "double" else low.to("fpext", "double")), element
        )
        stream.put(position, builder.select(numbers.equals(high), low, numbers), mask)


def _normal_blocks(stream: Stream, element: str) -> None:
    """The count is whole blocks."""
    builder, (mean, deviation), half = (
        stream.builder,
        (_narrowed(x, element) for x in stream.reals),
        NORMAL_BLOCK // 2,
    )
    for position, bits, _ in stream.vectors("i64" if element == "double" else "i32", NORMAL_BLOCK):
        unit = _unit(bits)
        lengths, turns = (builder.shuffle(unit, unit, range(first, first + half)) for first in (0, half))
        radius, angle = builder.intrinsic("sqrt", _math("log", 1.0 - lengths) * -2.0), turns * math.tau
        for first, name in ((0, "cos"), (half, "sin")):
            stream.put(position + first, builder.fma(radius * _math(name, angle), deviation, mean))


def _normal(stream: Stream, element: str) -> None:
    with stream.builder.loop(0, stream.total) as position:
        stream.put(position, _narrowed(stream.normal() * stream.reals[1] + stream.reals[0], element))


def _integers(stream: Stream, element: str) -> None:
    """The integers are the lowest result and the span, where 0 stands for 2 ** 64."""
    builder, (low, span) = stream.builder, stream.integers
    for position, bits, mask in stream.vectors(element, 8):
        if element == "i64":
            rests = builder.select(span.equals(0), bits, bits % builder.select(span.equals(0), 1, span))
        else:  # Doubles divide 32-bit numbers exactly enough, and in vectors.
            words, divisor = bits.to("uitofp", "double"), span.to("sitofp", "double")
            rests = (
                (words - builder.intrinsic("floor", words / divisor) * divisor)
                .to("fptosi", "i32")
                .to("sext", "i64")
            )
        stream.put(position, rests + low, mask)


def _below(stream: Stream, element: str) -> None:
    """Test whether 53 bits are under the first integer."""
    for position, bits, mask in stream.vectors("i64", stream.builder.target.lanes):
        stream.put(position, (bits & (1 << 53) - 1 < stream.integers[0]).to("zext", "i8"), mask)


def _permutation(stream: Stream, element: str) -> None:
    builder, count, order = stream.builder, stream.total, stream.target
    with builder.loop(0, count) as position:
        builder.write(order, position, position)
    partners = builder.stack(f"[{CHUNK} x i32]")
    with builder.loop(0, count - 1, CHUNK) as first:
        builder.call(
            "words", "void", [stream.state, partners, run := builder.minimum(count - 1 - first, CHUNK)]
        )
        # Two passes, so that the partners' cache lines are on their way together.
        with builder.loop(0, run) as offset:
            gap = builder.read(partners, "i32", offset).to("zext", "i64") % (count - first - offset)
            builder.write(partners, offset, gap.to("trunc", "i32"))
            builder.prefetch(builder.at(order, "i64", first + offset + gap), 2)
        with builder.loop(0, run) as offset:
            here = first + offset
            there = here + builder.read(partners, "i32", offset).to("zext", "i64")
            own, other = (builder.read(order, "i64", x) for x in (here, there))
            builder.write(order, here, other)
            builder.write(order, there, own)


def _in_turn(draw: Callable[[Stream, Register, Variable], None]) -> Callable[[Stream, str], None]:
    """Make a routine of a draw that takes a varying number of words, and leaves its result in a variable."""

    def routine(stream: Stream, element: str) -> None:
        with stream.builder.loop(0, stream.total) as position:
            draw(stream, position, result := Variable(stream.builder.constant(0, "double")))
            stream.put(position, result.get())

    return routine


def _transformed_rejection(
    stream: Stream,
    result: Variable,
    shape: tuple[Register, ...],
    accepts: Callable[..., Register],
    most: Operand,
) -> None:
    """Hormann's method (1993). `accepts` takes a count, the logarithm of its height, the margin and v."""
    builder, (a, b, centre, scale, squeeze) = stream.builder, shape
    with builder.forever() as leave_if:
        u, v = stream.uniform() - 0.5, stream.uniform()
        margin = 0.5 - builder.intrinsic("fabs", u)
        result.set(count := builder.intrinsic("floor", (a * 2.0 / margin + b) * u + centre))
        inside = (count >= 0.0) & (count <= most)
        leave_if(inside & (margin >= 0.07) & (v <= squeeze))
        leave_if(inside & accepts(count, _math("log", v * scale / (a / (margin * margin) + b)), margin, v))


def _poisson(stream: Stream, position: Register, result: Variable) -> None:
    builder, rate = stream.builder, stream.parameter(0, position)
    with builder.when((rate > 0.0) & (rate < 10.0)):
        product, limit = Variable(builder.constant(1, "double")), _math("exp", -rate)
        with builder.forever() as leave_if:
            product.set(product.get() * stream.uniform())
            leave_if(product.get() <= limit)
            result.set(result.get() + 1.0)
    with builder.when(rate >= 10.0):
        b = builder.intrinsic("sqrt", rate) * 2.53 + 0.931
        one = builder.constant(1, "double")
        shape = (
            b * 0.02483 - 0.059,
            b,
            rate + 0.43,
            one * 1.1328 / (b - 3.4) + 1.1239,
            0.9277 - one * 3.6224 / (b - 2.0),
        )

        def accepts(count: Register, height: Register, margin: Register, v: Register) -> Register:
            weight = count * _math("log", rate) - rate - _math("lgamma", count + 1.0)
            return ((margin >= 0.013) | (v <= margin)) & (height <= weight)

        _transformed_rejection(stream, result, shape, accepts, math.inf)


def _binomial(stream: Stream, position: Register, result: Variable) -> None:
    builder, trials, given = stream.builder, stream.parameter(0, position), stream.parameter(1, position)
    chance, one = builder.select(given > 0.5, 1.0 - given, given), builder.constant(1, "double")
    never, defined = (trials <= 0.0) | (given <= 0.0), (trials < math.inf) & given.equals(given)
    drawn = (never ^ 1) & defined & (given < 1.0)
    with builder.when(drawn & (trials * chance < 10.0)):
        # Count the waits for a success that fit into the trials.
        spent, log_miss = Variable(builder.constant(0, "double")), _math("log1p", -chance)
        with builder.forever() as leave_if:
            spent.set(spent.get() + builder.intrinsic("ceil", _math("log", stream.uniform()) / log_miss))
            leave_if((spent.get() <= trials) ^ 1)
            result.set(result.get() + 1.0)
    with builder.when(drawn & (trials * chance >= 10.0)):
        spread = builder.intrinsic("sqrt", trials * chance * (1.0 - chance))
        b = spread * 2.53 + 1.15
        a, scale = b * 0.0248 - 0.0873 + chance * 0.01, (one * 5.1 / b + 2.83) * spread

        def log_weight(count: Register) -> Register:
            odds = count * _math("log", chance / (1.0 - chance))
            return odds - _math("lgamma", count + 1.0) - _math("lgamma", trials - count + 1.0)

        def accepts(count: Register, height: Register, *_: Register) -> Register:
            return height <= log_weight(count) - log_weight(
                builder.intrinsic("floor", (trials + 1.0) * chance)
            )

        _transformed_rejection(
            stream, result, (a, b, trials * chance + 0.5, scale, 0.92 - one * 4.2 / b), accepts, trials
        )
    count = builder.select(given > 0.5, trials - result.get(), result.get())
    result.set(builder.select(never, 0.0, builder.select(defined, count, math.nan)))


def _gamma(stream: Stream, position: Register, result: Variable) -> None:
    """Marsaglia and Tsang's method (2000)."""
    builder, shape = stream.builder, stream.parameter(0, position)
    result.set(builder.select(shape < 0.0, math.nan, shape))
    with builder.when((shape > 0.0) & (shape < math.inf)):
        scale = Variable(one := builder.constant(1, "double"))
        with builder.when(shape < 1.0):
            scale.set(_math("pow", 1.0 - stream.uniform(), one / shape))
        d, accepted = (
            builder.select(shape < 1.0, shape + 1.0, shape) - 1 / 3,
            Variable(builder.constant(0, "i1")),
        )
        with builder.forever() as leave_if:
            x = stream.normal()
            base = x / builder.intrinsic("sqrt", d * 9.0) + 1.0
            with builder.when(base > 0.0):
                cube, square, u = base * base * base, x * x, 1.0 - stream.uniform()
                result.set(scale.get() * (d * cube))
                accepted.set(u < 1.0 - square * square * 0.0331)
                with builder.when(accepted.get() ^ 1):
                    accepted.set(_math("log", u) < square * 0.5 + d * (1.0 - cube + _math("log", cube)))
            leave_if(accepted.get())


ROUTINES: dict[str, Callable[[Stream, str], None]] = {
    "uniform": _uniform,
    "normal_blocks": _normal_blocks,
    "normal": _normal,
    "integers": _integers,
    "below": _below,
    "permutation": _permutation,
    "poisson": _in_turn(_poisson),
    "binomial": _in_turn(_binomial),
    "gamma": _in_turn(_gamma),
}


def library(target: Target, routine: str) -> str:
    """Define `draw` as one of `ROUTINES`, followed by an element type. It calls the twister's functions."""
    builder, (name, _, element) = Builder(target), routine.rpartition("_")
    with builder.function("draw", "void", ["ptr"]) as (record,):
        field = functools.partial(builder.read, record)
        reals, integers = (field("double", 3), field("double", 4)), (field("i64", 5), field("i64", 6))
        ROUTINES[name](
            Stream(builder, field("ptr", 0), field("ptr", 1), field("i64", 2), reals, integers), element
        )
    return builder.text()
