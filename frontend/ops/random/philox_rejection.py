"""Gamma, Poisson and binomial draws on a GPU.

A kernel has no loop that ends early, so each element makes a fixed number of attempts and takes the first
that is accepted. All fail less often than once in 10**18 draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from braze import ir
from braze.core.recording.composite import composite
from braze.ir import Operand, Shape, Value, dtypes
from braze.ir.primitives.routines import sort_keys
from braze.ops.random.philox import unit

GAMMA_ATTEMPTS, COUNT_ATTEMPTS = 16, 64
# From this mean on, Hörmann's transformed rejection applies.
LARGE_MEAN = 10
MANY_TRIALS = 1e6
BAD_RATE = ir.Complaint(RuntimeError, "expected every rate to be finite and non-negative")


def _uniform(shape: Shape, attempt: Value, seed: Operand, stream: int) -> Value:
    """Return numbers in (0, 1], each decided by its element, its attempt and its stream."""
    counter = ir.iota([ir.product(shape)]).reshape(shape) * COUNT_ATTEMPTS + attempt
    return 1 - unit(ir.philox(ir.as_value(seed) ^ stream, counter), dtypes.float64)


def _soonest(shape: Shape, attempts: int, attempt: Callable[[Value], tuple[Value, Value]]) -> Value:
    """`attempt` takes its number and gives a time and a value. Return the value with the least time."""
    numbers = ir.iota((attempts, *shape), 0)
    # The number rides in the lowest bits, so that one reduction finds it.
    winner = ir.reduce("min", sort_keys(attempt(numbers)[0]) & -attempts | numbers, 0) & attempts - 1
    return attempt(winner)[1]


@composite(name="standard_gamma")
def gamma(concentration: Value, seed: Operand) -> Value:
    """Marsaglia and Tsang's method."""
    alpha, shape = concentration.to(dtypes.float64), concentration.shape
    base = ir.where(alpha < 1, alpha + 1, alpha) - 1 / 3

    def attempt(number: Value) -> tuple[Value, Value]:
        radius, turn, test = (_uniform(shape, number, seed, stream) for stream in range(3))
        normal = ir.sqrt(-2 * ir.log(radius)) * ir.cos(math.tau * turn)
        root = 1 + normal / ir.sqrt(9 * base)
        cube = root * root * root
        accepted = (root > 0) & (ir.log(test) < normal * normal / 2 + base * (1 - cube + ir.log(cube)))
        return ir.where(accepted, number.to(dtypes.float64), math.inf), base * cube

    shrinking = ir.pow(_uniform(shape, ir.as_value(0), seed, 3), 1 / alpha)
    result = _soonest(shape, GAMMA_ATTEMPTS, attempt) * ir.where(alpha < 1, shrinking, 1)
    return result.to(concentration.dtype)


def _counts(
    mean: Value, seed: Operand, hat: tuple[Value, Value, Value, Value], log_mass: Callable[[Value], Value]
) -> Value:
    """`hat` is Hörmann's a, b, c, and the logarithm of its height.

    With a small mean each count instead waits for a time whose rate is its mass, and the first is drawn.
    """
    (a, b, centre, log_height), small = hat, mean < LARGE_MEAN

    def attempt(number: Value) -> tuple[Value, Value]:
        offset, test = (
            _uniform(mean.shape, number, seed, 0) - 0.5,
            ir.log(_uniform(mean.shape, number, seed, 1)),
        )
        margin, turn = 0.5 - ir.abs(offset), number.to(dtypes.float64)
        count = ir.where(small, turn, ir.floor((2 * a / margin + b) * offset + centre))
        mass = ir.where(count >= 0, log_mass(count), -math.inf)
        accepted = test + log_height - ir.log(a / (margin * margin) + b) <= mass
        return ir.where(small, ir.log(-test) - mass, ir.where(accepted, turn, math.inf)), count

    return ir.where(ir.ne(mean, mean), mean, _soonest(mean.shape, COUNT_ATTEMPTS, attempt))


def _times(count: Value, logarithm: Value) -> Value:
    return ir.where(ir.eq(count, 0), 0, count * logarithm)


@composite(name="poisson")
def poisson(rates: Value, seed: Operand) -> Value:
    rate = ir.check(rates.to(dtypes.float64), ~((rates >= 0) & (rates < math.inf)), BAD_RATE)
    b = 0.931 + 2.53 * ir.sqrt(rate)
    hat = (-0.059 + 0.02483 * b, b, rate + 0.43, ir.log(1.1239 + 1.1328 / (b - 3.4)))
    return _counts(rate, seed, hat, lambda k: _times(k, ir.log(rate)) - rate - ir.lgamma(k + 1)).to(
        rates.dtype
    )


@composite(name="binomial")
def binomial(count: Value, chance: Value, seed: Operand) -> Value:
    trials, given = ir.maximum(count.to(dtypes.float64), 0), chance.to(dtypes.float64)
    rarer = ir.maximum(ir.minimum(given, 1 - given), 0)

    def log_mass(k: Value) -> Value:
        odds = _times(k, ir.log(rarer) - ir.log1p(-rarer))
        # The logarithm of trials! / (trials - k)!. For many trials, two lgammas would cancel.
        stirling = k * (ir.log(trials - k) - 1) - (trials + 0.5) * ir.log1p(-k / trials)
        ways = ir.where(trials > MANY_TRIALS, stirling, ir.lgamma(trials + 1) - ir.lgamma(trials - k + 1))
        return ir.where(k <= trials, odds + ways - ir.lgamma(k + 1), -math.inf)

    spread = ir.sqrt(trials * rarer * (1 - rarer))
    b = 1.15 + 2.53 * spread
    log_height = ir.log((2.83 + 5.1 / b) * spread) + log_mass(ir.floor((trials + 1) * rarer))
    hat = (-0.0873 + 0.0248 * b + 0.01 * rarer, b, trials * rarer + 0.5, log_height)
    drawn = _counts(trials * rarer, seed, hat, log_mass)
    return ir.where(given > 0.5, trials - drawn, drawn).to(chance.dtype)
