"""Random tensors. Each is drawn at the call, so laziness never changes the order of the numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import described, export, method, publish, takes_out
from braze.core.tensor.devices import DeviceLike
from braze.core.tensor.layout import memory_order
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.ops.complex_numbers import view_as_real
from braze.ops.creation import empty, full_like
from braze.ops.factory_arguments import element_type, finish, placement, plain_number, shape_from
from braze.ops.joining import stack
from braze.ops.random import generators, philox
from braze.ops.random.generators import Generator
from braze.ops.random.streams import (
    Draw,
    Routine,
    Source,
    computed,
    delivered,
    in_kernel,
    mapping,
    normals,
    on_host,
    refill,
    require_floating_draw,
    uniforms,
    waiting_times,
    with_zero_gradient,
)
from braze.ops.values import DIGITS

export(
    Generator=Generator,
    default_generator=generators.default_generator,
    manual_seed=generators.manual_seed,
    seed=generators.seed,
    initial_seed=generators.default_generator.initial_seed,
    get_rng_state=generators.default_generator.get_state,
    set_rng_state=generators.default_generator.set_state,
)


def _define_factory(name: str, draw: Draw, in_place: str, what: str) -> Callable[..., Any]:
    @described(f"Make a tensor of a shape, with {what}.")
    def create(
        *size: Any, generator: Source = None, dtype: Any = None, device: DeviceLike = None, **options: Any
    ) -> Tensor:
        shape, dtype = shape_from(size, options), element_type(dtype, dtypes.default_float(), options)
        if dtype.is_complex:
            blank = empty(shape, dtype=dtype, device=placement(device, options))
            return finish(getattr(blank, in_place)(generator=generator), name, options)
        require_floating_draw(dtype, name)
        return finish(draw(shape, dtype, placement(device, options), generator), name, options)

    @described(f"Make a tensor like another, with {what}.")
    def like(
        input: Tensor,
        *,
        generator: Source = None,
        dtype: Any = None,
        device: DeviceLike = None,
        memory_format: Any = None,
        **options: Any,
    ) -> Tensor:
        result = full_like(input, 0, dtype=dtype, device=device, memory_format=memory_format)
        return finish(getattr(result, in_place)(generator=generator), f"{name}_like", options)

    publish(f"{name}_like", method=False)(like)
    return publish(name, method=False)(create)


rand = _define_factory("rand", uniforms, "uniform_", "draws spread evenly from 0 to below 1")
randn = _define_factory("randn", normals, "normal_", "standard normal draws")


@method
def uniform_(
    self: Tensor, low: float = 0.0, to: float = 1.0, *, generator: Source = None, **bound: float
) -> Tensor:
    """Fill with draws that are spread evenly over a range."""
    low, high = plain_number(bound.pop("from", low), "uniform_"), plain_number(to, "uniform_")
    if bound:
        raise TypeError(f"uniform_() got an unexpected keyword argument {next(iter(bound))!r}")
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"uniform_ expects a finite range [from, to), but found from={low} and to={high}")
    if self.dtype.is_complex:
        uniform_(view_as_real(self), low, high, generator=generator)
        return self
    require_floating_draw(self.dtype, "uniform")
    return refill(self, functools.partial(uniforms, low=float(low), high=float(high)), generator, "uniform_")


@method
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Source = None) -> Tensor:
    """Fill with normal draws."""
    mean, std = plain_number(mean, "normal_"), plain_number(std, "normal_")
    if self.dtype.is_complex:  # The parts share the variance.
        normal_(view_as_real(self), mean, std / math.sqrt(2), generator=generator)
        return self
    require_floating_draw(self.dtype, "normal_")
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    draw = functools.partial(normals, mean=float(mean), std=float(std), in_blocks=self._layout.contiguous)
    return refill(self, draw, generator, "normal_")


@publish(method=False)
@takes_out
def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Source = None, **options: Any
) -> Tensor:
    """Draw from normal distributions of these means and deviations."""
    given = [x for x in (mean, std) if isinstance(x, Tensor)]
    if size is not None or not given:
        late = {name: options.pop(name) for name in ("requires_grad",) if name in options}
        return finish(normal_(empty(size, **options), mean, std, generator=generator), "normal", late)
    result = given[0].new_empty(ir.broadcast_shapes(*(x.shape for x in given)))
    if isinstance(std, Tensor):
        if std.numel() and not std.min() >= 0:
            raise RuntimeError("normal expects all elements of std >= 0.0")
        result = normal_(result, generator=generator) * std.detach()
    else:
        normal_(result, 0.0, std, generator=generator)
    result = (result + (mean.detach() if isinstance(mean, Tensor) else mean)).to(given[0].dtype)
    return finish(with_zero_gradient(result, given), "normal", options)


def _integers(low: int, high: int, name: str, one_word: bool = False) -> Draw:
    low, high = operator.index(low), operator.index(high)
    if low >= high:
        raise RuntimeError(f"{name} expects 'from' to be less than 'to', but got from={low} >= to={high}")

    def draw(shape: Sequence[int], dtype: dtypes.dtype, device: str, generator: Source) -> Tensor:
        if dtype.is_complex or low < dtype.lowest or high - 1 > dtype.highest:
            raise RuntimeError(f"{name}: the range [{low}, {high}) is out of bounds for {dtype}")
        span = high - low
        # As 64 bits, in which the whole range is a span of zero.
        bounds = (0 if span == 1 << 64 else low, (span + (1 << 63)) % (1 << 64) - (1 << 63))
        if device != "cpu":
            return in_kernel(philox.integers, shape, dtype, device, generator, *bounds)
        words = "integers_i32" if one_word or span < 1 << 28 else "integers_i64"
        return delivered(
            on_host(Routine(words, dtypes.int64, integers=bounds), shape, device, generator), dtype, device
        )

    return draw


@publish(method=False)
def randint(
    *arguments: Any, generator: Source = None, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Tensor:
    """Take `(high, size)` or `(low, high, size)`, by position or by name."""
    if "low" in options and "high" not in options:
        raise TypeError("randint: got low without high")
    given = [*arguments]
    if options:
        given += [options.pop(name) for name in ("low", "high", "size") if name in options]
    if len(given) not in (2, 3) or not isinstance(given[-1], (tuple, list)):
        raise TypeError("randint takes (high, size) or (low, high, size), where size is a tuple")
    low, high, size = [0, *given][-3:]
    dtype, where = element_type(dtype, dtypes.int64, options), placement(device, options)
    result = _integers(low, high, "randint")(shape_from((size,), {}), dtype, where, generator)
    return finish(result, "randint", options)


@publish(method=False)
def randint_like(
    input: Tensor,
    low: Any = 0,
    high: Any = None,
    *,
    generator: Source = None,
    dtype: Any = None,
    device: DeviceLike = None,
    memory_format: Any = None,
    **options: Any,
) -> Tensor:
    """Make a tensor like another, with integers drawn from `low` to below `high`."""
    result = full_like(input, 0, dtype=dtype, device=device, memory_format=memory_format)
    random_(result, *((int(low),) if high is None else (low, high)), generator=generator)
    return finish(result, "randint_like", options)


@method
def random_(self: Tensor, *bounds: Any, generator: Source = None, **named: Any) -> Tensor:
    """Fill with integers that are spread evenly over a range."""
    if "from" in named and "to" not in named:
        raise TypeError("random_: got 'from' without 'to'; pass to=None for no upper bound")
    given = [*bounds, *(named.pop(name) for name in ("from", "to") if name in named)]
    if named or len(given) > 2:
        raise TypeError("random_ takes (), (to) or (from, to)")
    low, high = given if len(given) == 2 else (0, given[0] if given else None)
    dtype = self.dtype
    if high is None:
        high = 1 + (1 << DIGITS[dtype] if dtype.is_floating_point else int(dtype.highest))
    draw = _integers(low, high, "random_", one_word=not given and dtype is dtypes.int32)
    return refill(self, draw, generator, "random_")


@publish(method=False)
def randperm(
    n: int, *, generator: Source = None, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Tensor:
    """Put the integers below `n` in a random order."""
    shape, dtype = shape_from((n,), {}), element_type(dtype, dtypes.int64, options)
    if shape[0] - 1 > (1 << DIGITS[dtype] if dtype.is_floating_point else dtype.highest):
        raise RuntimeError(f"randperm: n={n} is too large for {dtype}")
    if (where := placement(device, options)) != "cpu":
        return finish(in_kernel(philox.permutation, shape, dtype, where, generator), "randperm", options)

    def draw(shape: Sequence[int]) -> Tensor:
        if len(shape) > 1:  # Under `vmap`.
            return stack([draw(shape[1:]) for _ in range(shape[0])])
        return on_host(Routine("permutation_i64", dtypes.int64), shape, where, generator)

    return finish(delivered(mapping(draw, shape), dtype, where), "randperm", options)


@composite(name="bernoulli_")
def _with_chances(uniform: Value, chances: Value, dtype: dtypes.dtype) -> Value:
    complaint = ir.Complaint(RuntimeError, "expects all probabilities to be in [0, 1]")
    return ir.detach(ir.check(uniform < chances, ~((chances >= 0) & (chances <= 1)), complaint).to(dtype))


@method
def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Source = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise 0."""
    if isinstance(p, Tensor):
        require_floating_draw(p.dtype, "bernoulli_")
    elif not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={p}")

    def draw(shape: Sequence[int], dtype: dtypes.dtype, device: str, generator: Source) -> Tensor:
        if isinstance(p, Tensor):
            chances = p.detach().to(device).expand(self.shape).permute(memory_order(self._layout))
            uniform = uniforms(shape, dtypes.computed_in(p.dtype), device, generator)
            return computed(_with_chances(uniform, chances, dtype))
        if device != "cpu":
            return in_kernel(philox.bernoulli, shape, dtype, device, generator, float(p))
        below = Routine("below_i8", dtypes.bool_, integers=(math.ceil(p * 2.0**53), 0))
        return on_host(below, shape, device, generator).to(dtype)

    return refill(self, draw, generator, "bernoulli_")


@publish()
@takes_out
def bernoulli(input: Tensor, p: float | None = None, *, generator: Source = None) -> Tensor:
    """Draw 1 with each element's probability, and otherwise 0."""
    result = bernoulli_(input.new_empty(input.shape), input if p is None else p, generator=generator)
    return with_zero_gradient(result, [input])


@composite(name="draw")
def _transform(source: Value, rule: str, first: Operand, second: Operand, dtype: dtypes.dtype) -> Value:
    """`source` is float64: uniform in [0, 1), or for "log_normal_" standard normal."""
    match rule:
        case "exponential_":
            result = waiting_times(source, dtype) / first
        case "cauchy_":
            result = first + second * ir.tan(math.pi * (source - 0.5))
        case "geometric_":
            result = ir.ceil(ir.log(source) / first)
        case _:
            result = ir.exp(source * second + first)
    return result.to(dtype)


def _transformed(tensor: Tensor, name: str, generator: Source, first: float, second: float = 0.0) -> Tensor:
    source: Any = functools.partial(normals, in_blocks=False) if name == "log_normal_" else uniforms

    def draw(shape: Sequence[int], dtype: dtypes.dtype, device: str, generator: Source) -> Tensor:
        numbers = source(shape, dtypes.float64, device, generator)
        return computed(_transform(numbers, name, float(first), float(second), dtype))

    return refill(tensor, draw, generator, name)


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Source = None) -> Tensor:
    """Fill with exponential draws of rate `lambd`."""
    if not lambd > 0 or not self.dtype.is_floating_point:
        raise RuntimeError(
            f"exponential_ expects lambda > 0 and a floating dtype, not {lambd} and {self.dtype}"
        )
    return _transformed(self, "exponential_", generator, lambd)


@method
def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Source = None) -> Tensor:
    """Fill with Cauchy draws."""
    if not sigma > 0 or not self.dtype.is_floating_point:
        raise RuntimeError(f"cauchy_ expects sigma > 0 and a floating dtype, not {sigma} and {self.dtype}")
    return _transformed(self, "cauchy_", generator, median, sigma)


@method
def geometric_(self: Tensor, p: float, *, generator: Source = None) -> Tensor:
    """Fill with the numbers of trials up to a first success."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}")
    return _transformed(self, "geometric_", generator, math.log1p(-p))


@method
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Source = None) -> Tensor:
    """Fill with the exponentials of normal draws."""
    require_floating_draw(self.dtype, "log_normal_")
    if not std > 0:
        raise RuntimeError(f"log_normal_ expects std > 0.0, but found std={std}")
    return _transformed(self, "log_normal_", generator, mean, std)
