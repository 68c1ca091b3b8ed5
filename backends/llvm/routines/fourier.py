"""Fourier transforms of a vector of signals at once, so that every butterfly is plain vector arithmetic.

The signals are transposed into scratch memory, where each term is a vector of real parts and then one of
imaginary parts. Stockham's passes, which need no reordering, go to and fro between two such arrays. Only the
forward transform is coded: the inverse conjugates on the way in and out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from braze.backends.interface import RoutineInterface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import BYTES, Builder, Operand, Register
from braze.backends.llvm.microkernels import transposed
from braze.backends.llvm.points import KernelCode, evaluated
from braze.backends.llvm.target import Target
from braze.ir.kernel import RoutineStep
from braze.ir.primitives.routines import LARGEST_RADIX, prime_factors
from braze.ir.symbolic import ceildiv, same


class _Term(NamedTuple):
    real: Register
    imag: Register

    def plus(self, other: _Term) -> _Term:
        return _Term(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Term) -> _Term:
        return _Term(self.real - other.real, self.imag - other.imag)

    def times(self, real: Operand, imag: Operand) -> _Term:
        fma = self.real.builder.fma
        return _Term(fma(self.real, real, -(self.imag * imag)), fma(self.real, imag, self.imag * real))

    def conjugate(self) -> _Term:
        return _Term(self.real, -self.imag)

    def over_i(self) -> _Term:
        return _Term(self.imag, -self.real)


class _Terms:
    """One of the two arrays in scratch memory."""

    def __init__(self, start: Register, element: str) -> None:
        self.builder, self.start, self.element = start.builder, start, element
        self.lanes = self.builder.target.vector_bytes // BYTES[element]

    def vector(self, position: Register) -> Register:
        return self.builder.at(self.start, self.element, position * self.lanes)

    def __getitem__(self, term: Register) -> _Term:
        return _Term(
            *(self.builder.load(self.vector(term * 2 + x), self.element, self.lanes) for x in (0, 1))
        )

    def __setitem__(self, term: Register, value: _Term) -> None:
        for position, part in enumerate(value):
            self.builder.store(part, self.vector(term * 2 + position))


def _butterfly(terms: Sequence[_Term]) -> list[_Term]:
    """Transform a number of terms that is a prime or a power of two."""
    count, half = len(terms), len(terms) // 2
    if count == 1:
        return list(terms)
    if count % 2 == 0:
        even, odd = _butterfly(terms[::2]), _butterfly(terms[1::2])
        for k in range(1, half):
            angle = -2 * math.pi * k / count
            odd[k] = odd[k].over_i() if 4 * k == count else odd[k].times(math.cos(angle), math.sin(angle))
        return [*map(_Term.plus, even, odd), *map(_Term.minus, even, odd)]
    fma, first, pairs = terms[0].real.builder.fma, terms[0], list(zip(terms[1 : half + 1], terms[::-1]))
    sums, differences = [a.plus(b) for a, b in pairs], [a.minus(b).over_i() for a, b in pairs]
    results = [functools.reduce(_Term.plus, sums, first)] * count
    for k in range(1, half + 1):
        angles = [2 * math.pi * k * (j + 1) / count for j in range(half)]
        common, opposed = first, _Term(*(x * math.sin(angles[0]) for x in differences[0]))
        for term, angle in zip(sums, angles):
            common = _Term(*(fma(x, math.cos(angle), total) for x, total in zip(term, common)))
        for term, angle in zip(differences[1:], angles[1:]):
            opposed = _Term(*(fma(x, math.sin(angle), total) for x, total in zip(term, opposed)))
        results[k], results[-k] = common.plus(opposed), common.minus(opposed)
    return results


def _root(roots: Register, element: str, position: Register) -> list[Register]:
    return [roots.builder.read(roots, element, position * 2 + part) for part in (0, 1)]


def _pass(radix: int, builder: Builder, name: str, element: str) -> None:
    """`span` sequences of `radix * count` terms lie interleaved. Leave `radix * span` of `count`."""
    with builder.function(name, "void", ["ptr"] * 3 + ["i64"] * 3) as arguments:
        (source, target), (roots, count, span, step) = (
            (_Terms(x, element) for x in arguments[:2]),
            arguments[2:],
        )
        for untwiddled in (True, False):
            first, last = (0, builder.integer(1)) if untwiddled else (1, count)
            with builder.loop(first, last) as p, builder.loop(0, span) as q:
                terms = _butterfly([source[q + span * (p + count * j)] for j in range(radix)])
                for k, term in enumerate(terms):
                    term = term if untwiddled or not k else term.times(*_root(roots, element, p * step * k))
                    target[q + span * (p * radix + k)] = term


def _fold(spectrum: bool, builder: Builder, name: str, element: str) -> None:
    """Between a real signal's spectrum and the transform of its pairs of samples as `half` complex terms.

    Either way the step is the same, but for what lies at the ends. Toward the spectrum it doubles the terms.
    """
    with builder.function(name, "void", ["ptr", "ptr", "i64"]) as (start, roots, half):
        terms, zero = _Terms(start, element), builder.integer(0)
        real, imag = terms[zero]
        if spectrum:
            nothing = builder.constant(0, element, terms.lanes)
            terms[zero], terms[half] = _Term((real + imag) * 2, nothing), _Term((real - imag) * 2, nothing)
        else:
            last = terms[half].real
            terms[zero] = _Term(real + last, last - real)
        with builder.loop(1, half // 2 + 1) as k:
            own, mirrored = terms[k], terms[half - k].conjugate()
            even, odd = own.plus(mirrored), own.minus(mirrored).times(*_root(roots, element, k)).over_i()
            terms[k], terms[half - k] = even.plus(odd), even.minus(odd).conjugate()


def _rows(loads: bool, builder: Builder, name: str, element: str) -> None:
    """Move signals of `count` numbers that follow each other. The last of `signals` fills the spare lanes."""
    with builder.function(name, "void", ["ptr", "ptr", "i64", "i64", "i64", element, element]) as arguments:
        (memory, _, count, _, signals, *factors), terms = arguments, _Terms(arguments[1], element)
        lanes = terms.lanes
        rows = [builder.at(memory, element, builder.minimum(i, signals - 1) * count) for i in range(lanes)]
        for ((column, mask),) in builder.vectors(count, lanes):
            places = [builder.at(row, element, column) for row in rows]
            vectors = [terms.vector(column + i) for i in range(lanes)]
            if loads:
                square = transposed([builder.load(x, element, lanes, mask) for x in places])
                for i, (value, place) in enumerate(zip(square, vectors)):
                    builder.store(value * factors[i % 2], place)
            else:
                square = [builder.load(x, element, lanes) * factors[i % 2] for i, x in enumerate(vectors)]
                for value, place in zip(transposed(square), places):
                    builder.store(value, place, mask)


def _columns(loads: bool, builder: Builder, name: str, element: str) -> None:
    """Move complex signals that lie side by side, with `stride` numbers from one term to the next."""
    with builder.function(name, "void", ["ptr", "ptr", "i64", "i64", "i64", element, element]) as arguments:
        (memory, _, count, stride, signals, *factors), terms = arguments, _Terms(arguments[1], element)
        lanes = terms.lanes
        mask = builder.lanes_below(signals * 2, 2 * lanes)
        with builder.loop(0, count // 2) as k:
            place = builder.at(memory, element, k * stride)
            if loads:
                pairs = builder.load(place, element, 2 * lanes, mask)
                terms[k] = _Term(
                    *(builder.shuffle(pairs, pairs, range(x, 2 * lanes, 2)) * factors[x] for x in (0, 1))
                )
            else:
                real, imag = (x * factor for x, factor in zip(terms[k], factors))
                woven = [i // 2 + lanes * (i % 2) for i in range(2 * lanes)]
                builder.store(builder.shuffle(real, imag, woven), place, mask)


DEFINITIONS: dict[str, Callable[[Builder, str, str], None]] = {
    **{f"fourier_radix{radix}": functools.partial(_pass, radix) for radix in range(2, LARGEST_RADIX + 1)},
    "fourier_to_spectrum": functools.partial(_fold, True),
    "fourier_from_spectrum": functools.partial(_fold, False),
    "fourier_load_rows": functools.partial(_rows, True),
    "fourier_store_rows": functools.partial(_rows, False),
    "fourier_load_columns": functools.partial(_columns, True),
    "fourier_store_columns": functools.partial(_columns, False),
}


def _radices(length: int, target: Target) -> list[int]:
    odd, twos = [x for x in prime_factors(length) if x > 2], prime_factors(length).count(2)
    passes = ceildiv(twos, 3 if target.registers > 16 else 2)
    return odd + [1 << (twos + i) // passes for i in range(int(passes))]  # type: ignore[operator]


def transform_kernel(step: RoutineStep, target: Target) -> KernelCode:
    node, builder, element = step.node, Builder(target), operations.memory_type(step.reads[0].dtype)
    length, form, inverse, scale = (node.attributes[x] for x in ("length", "form", "inverse", "scale"))
    (outer, _, inner), lanes = node.operands[0].shape[:3], target.vector_bytes // BYTES[element]
    terms, in_rows = length if form == "complex" else length // 2, same(inner, 1)
    given, made = (2 * terms + 2 * (form == side) for side in ("to_real", "from_real"))
    array_bytes, called = (2 * terms + 2 + lanes) * target.vector_bytes, list[str]()
    interface = RoutineInterface(step, [outer, inner])
    roots = builder.table(
        np.exp(-2j * np.pi * np.arange(length) / length).view(float).astype(step.reads[0].dtype.numpy)
    )

    def call(name: str, *arguments: Operand) -> None:
        called.append(f"fourier_{name}_{element}")
        builder.call(called[-1], "void", arguments)

    with builder.function("kernel", "void", ["ptr", "i64", "i64", "ptr"]) as (arguments, begin, end, scratch):
        source, result = (builder.load(builder.at(arguments, "i64", x), "ptr") for x in (0, 1))
        values = {x: builder.read(arguments, "i64", 2 + i) for i, x in enumerate(interface.symbols)}
        signals = evaluated(builder, outer if in_rows else inner, values)
        with builder.loop(begin, end) as item:
            chunks = (signals + (lanes - 1)) // lanes
            block, first = item // chunks, item % chunks * lanes

            def move(name: str, memory: Register, array: Register, count: int, *factors: float) -> None:
                start = builder.at(
                    memory, element, first * count if in_rows else block * signals * count + first * 2
                )
                own = [builder.constant(x, element) for x in factors]
                call(
                    f"{name}_{'rows' if in_rows else 'columns'}",
                    start,
                    array,
                    count,
                    signals * 2,
                    signals - first,
                    *own,
                )

            here, there, span = scratch, builder.at(scratch, "i8", array_bytes), 1
            move("load", source, here, given, 1, -1 if inverse and form != "from_real" else 1)
            if form == "to_real":
                call("from_spectrum", here, roots, terms)
            for radix in _radices(terms, target):
                call(
                    f"radix{radix}", here, there, roots, terms // span // radix, span, span * length // terms
                )
                here, there, span = there, here, span * radix
            if form == "from_real":
                call("to_spectrum", here, roots, terms)
                scale /= 2
            move("store", result, here, made, scale, -scale if inverse or form == "to_real" else scale)
    items = ceildiv(outer, lanes) if in_rows else outer * ceildiv(inner, lanes)
    work = lanes * terms * 8 * (2 + terms.bit_length())
    return KernelCode(builder.text(), interface, items, work, 2 * array_bytes, tuple(dict.fromkeys(called)))
