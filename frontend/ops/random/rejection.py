"""Draws that take a varying number of uniforms. Elements go in turn, which keeps PyTorch's stream."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import publish
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.ops.random.generators import drawing_from
from braze.ops.random.streams import Array, Source, drawn, require_floating_draw, uniforms, with_zero_gradient
from braze.runtime.memory import allocating


class _Stream:
    """Numbers one by one. Each element still to come takes a uniform, so that many can be drawn ahead."""

    def __init__(self, elements: int, device: str, generator: Source) -> None:
        self.elements, self.generator = elements, drawing_from(device, generator)
        self.uniform = self._uniforms(device).__next__

    def _uniforms(self, device: str) -> Iterator[float]:
        while True:
            yield from uniforms(self.elements, dtypes.float64, device, self.generator).tolist()

    def normal(self) -> float:
        spare, self.generator.spare_normal = self.generator.spare_normal, None
        if spare is not None:
            return spare
        angle, radius = math.tau * self.uniform(), math.sqrt(-2 * math.log1p(-self.uniform()))
        self.generator.spare_normal = radius * math.sin(angle)
        return radius * math.cos(angle)


@allocating
def _sampled(
    rule: Callable[..., float], parameters: Sequence[Tensor], settled: Callable[..., Any], generator: Source
) -> Tensor:
    """Apply `rule` to each element. `settled` gives which elements need no draw, and their values."""
    model = parameters[-1]
    arrays = [host_memory.read(x).astype(np.float64).ravel() for x in parameters]

    def draw(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
        known, values = settled(*arrays)
        result = np.array(values, np.float64)
        stream, samples = _Stream(count - int(known.sum()), device, generator), []
        for row in zip(*(array[~known].tolist() for array in arrays)):
            samples.append(rule(stream, *row))
            stream.elements -= 1
        result[~known] = samples
        return result

    return drawn(draw, model.shape, model.dtype, model._layout.device, generator)


def _poisson(stream: _Stream, rate: float) -> float:
    if rate < 10:
        count, product, limit = 0, 1.0, math.exp(-rate)
        while (product := product * stream.uniform()) > limit:
            count += 1
        return count
    # Hormann's transformed rejection with squeeze (1993).
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, scale, squeeze = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = stream.uniform() - 0.5, stream.uniform()
        margin = 0.5 - abs(u)
        count = math.floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= squeeze:
            return count
        if count >= 0 and (margin >= 0.013 or v <= margin):
            height = math.log(v * scale / (a / margin**2 + b))
            if height <= count * math.log(rate) - rate - math.lgamma(count + 1):
                return count


@publish(method=False)
def poisson(input: Tensor, generator: Source = None) -> Tensor:
    """Draw counts with each element's rate."""
    require_floating_draw(input.dtype, "poisson")

    def settled(rates: Array) -> Any:
        if not ((rates >= 0) & (rates < math.inf)).all():
            raise RuntimeError("poisson: expected every rate to be finite and non-negative")
        return rates == 0, rates

    return with_zero_gradient(_sampled(_poisson, [input], settled, generator), [input])


def _binomial(stream: _Stream, trials: float, chance: float) -> float:
    if chance > 0.5:
        return trials - _binomial(stream, trials, 1 - chance)
    if trials * chance < 10:
        # Count the waits for a success that fit into the trials.
        count, spent, log_miss = 0, 0.0, math.log1p(-chance)
        while (spent := spent + math.ceil(min(math.log(stream.uniform()) / log_miss, 2 * trials))) <= trials:
            count += 1
        return count
    # Hormann's BTRS (1993).
    spread = math.sqrt(trials * chance * (1 - chance))
    b = 1.15 + 2.53 * spread
    a, scale, squeeze = -0.0873 + 0.0248 * b + 0.01 * chance, (2.83 + 5.1 / b) * spread, 0.92 - 4.2 / b

    def log_weight(count: int) -> float:
        return (
            count * math.log(chance / (1 - chance)) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        )

    while True:
        u, v = stream.uniform() - 0.5, stream.uniform()
        margin = 0.5 - abs(u)
        count = math.floor((2 * a / margin + b) * u + trials * chance + 0.5)
        if not 0 <= count <= trials:
            continue
        if margin >= 0.07 and v <= squeeze:
            return count
        peak = log_weight(math.floor((trials + 1) * chance))
        if math.log(v * scale / (a / margin**2 + b)) <= log_weight(count) - peak:
            return count


@publish(method=False)
def binomial(count: Tensor, prob: Tensor, generator: Source = None) -> Tensor:
    """Draw the number of successes in `count` trials."""
    require_floating_draw(prob.dtype, "binomial")

    def settled(trials: Array, chances: Array) -> Any:
        never, undefined = (trials <= 0) | (chances <= 0), ~np.isfinite(trials) | np.isnan(chances)
        return never | undefined | (chances >= 1), np.select([never, undefined], [0, np.nan], trials)

    shape = np.broadcast_shapes(count.shape, prob.shape)
    return _sampled(_binomial, [count.expand(shape), prob.expand(shape)], settled, generator)


def _gamma(stream: _Stream, concentration: float) -> float:
    """Marsaglia and Tsang's method (2000)."""
    if concentration < 1:
        return math.pow(1 - stream.uniform(), 1 / concentration) * _gamma(stream, concentration + 1)
    d = concentration - 1 / 3
    while True:
        x = stream.normal()
        cube = (1 + x / math.sqrt(9 * d)) ** 3
        if cube > 0:
            u = 1 - stream.uniform()
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - cube + math.log(cube)):
                return d * cube


def standard_gamma(concentration: Tensor) -> Tensor:
    """Draw from gamma distributions of rate 1. The result has no gradient."""

    def settled(values: Array) -> Any:
        return ~((values > 0) & (values < math.inf)), np.where(values < 0, np.nan, values)

    return _sampled(_gamma, [concentration], settled, None)
