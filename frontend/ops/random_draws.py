"""Random tensors. Each is drawn at the call, so laziness never changes the order of the numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from braze import generators, ir, philox, sharing
from braze.aliasing import assign, check_writable
from braze.composite import composite
from braze.devices import DeviceLike
from braze.generators import Generator, draw_chances, draw_double_words, draw_words, generator_for
from braze.ir import Value, dtypes
from braze.layout import checked_type
from braze.ops.conversion import memory_order, permuted_layout
from braze.ops.creation import element_type, finish, placement, plain_number, shape_from
from braze.registry import functions, method, publish, takes_out
from braze.runtime.memory import require_room
from braze.runtime.settings import counters
from braze.tensors import Tensor

Array: TypeAlias = NDArray[Any]
Source: TypeAlias = Generator | None
# Takes a count, a dtype, a device and a generator, and gives that many numbers.
Draw: TypeAlias = Callable[[int, dtypes.dtype, str, Source], Array]

NORMAL_BLOCK = 16
# The bits of each floating type's significand: it holds every integer up to two to this power.
DIGITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24, dtypes.float64: 53}

functions.update(
    Generator=Generator,
    default_generator=generators.default_generator,
    manual_seed=generators.manual_seed,
    seed=generators.seed,
    initial_seed=generators.default_generator.initial_seed,
    get_rng_state=generators.default_generator.get_state,
    set_rng_state=generators.default_generator.set_state,
)


def uniforms(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
    """Return numbers in [0, 1): float64 ones for that dtype, and otherwise float32."""
    if dtype is dtypes.float64:
        result: Array = (draw_double_words(count, device, generator) & (1 << 53) - 1).view(
            np.int64
        ) * 2.0**-53
        return result
    words = draw_words(count, device, generator).astype(np.int32)
    words &= (1 << 24) - 1
    return np.multiply(words, 2.0**-24, dtype=np.float32)


def few_uniforms(count: int, device: str, generator: Source) -> Iterator[float]:
    """`uniforms` in float64 for a Python loop, which a handful of NumPy calls would slow."""
    words = iter(draw_words(2 * count, device, generator).tolist())
    return (((high & (1 << 21) - 1) << 32 | low) * 2.0**-53 for high, low in zip(words, words))


def _normals_in_turn(count: int, device: str, generator: Source) -> Array:
    stream = generator_for(device, generator)
    numbers = [] if stream.spare_normal is None else [stream.spare_normal]
    pairs = few_uniforms((count - len(numbers) + 1) // 2 * 2, device, generator)
    for turn, length in zip(pairs, pairs):
        radius, angle = math.sqrt(-2 * math.log1p(-length)), math.tau * turn
        numbers += (radius * math.cos(angle), radius * math.sin(angle))
    stream.spare_normal = numbers.pop() if len(numbers) > count else None
    return np.array(numbers)


def _normals(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
    if count < NORMAL_BLOCK:
        return _normals_in_turn(count, device, generator)
    # A ragged end is drawn again as a whole block. Half types skip the first attempt.
    ragged = count % NORMAL_BLOCK
    first = count - ragged if dtype.is_half else count
    numbers = uniforms(first + NORMAL_BLOCK * (ragged > 0), dtype, device, generator)
    if ragged:
        numbers = np.concatenate([numbers[: count - ragged], numbers[first:]])
    blocks = numbers.reshape(-1, 2, NORMAL_BLOCK // 2)
    radius, angle = np.sqrt(-2 * np.log(1 - blocks[:, 0])), math.tau * blocks[:, 1]
    blocks[:, 0], blocks[:, 1] = radius * np.cos(angle), radius * np.sin(angle)
    if ragged:
        numbers[count - NORMAL_BLOCK : count] = numbers[-NORMAL_BLOCK:]
    return numbers[:count]


def _on_gpu(draw: Draw, sample: Callable[..., Any], *parameters: float) -> Draw:
    """Name the Philox kernel that stands in for a draw on a GPU. Rarer draws have none, and are copied."""
    draw.in_kernel = (sample, *parameters)  # type: ignore[attr-defined]
    return draw


_on_gpu(_normals, philox.normal, 0.0, 1.0)


def drawn(draw: Draw, shape: Sequence[int], dtype: dtypes.dtype, device: str, generator: Source) -> Tensor:
    size = checked_type(shape, dtype, device).nbytes
    if device == "cpu":
        require_room(size, "a random draw")
    if device != "cpu" and hasattr(draw, "in_kernel"):
        draw(0, dtype, device, generator)  # Draws nothing, and makes its checks.
        sample, *parameters = draw.in_kernel
        key = draw_double_words(1, device, generator).view(np.int64).item()
        result: Tensor = sample(tuple(shape), dtype, key, *parameters, device=device)
        return result
    counters.host_calls += 1
    return sharing.from_array(draw(math.prod(shape), dtype, device, generator).reshape(shape), dtype, device)


def _refill(tensor: Tensor, draw: Draw, generator: Source, name: str) -> Tensor:
    """Overwrite a tensor with a draw, in the order of its memory."""
    layout = tensor._layout
    check_writable(tensor, name)
    if layout.contiguous:
        result = drawn(draw, layout.type.shape, layout.dtype, layout.device, generator)
    else:
        order = memory_order(layout)
        result = drawn(draw, [layout.shape[dim] for dim in order], layout.dtype, layout.device, generator)
        result._layout = permuted_layout(result._layout, order)
    assign(tensor, result, name)
    return tensor


def require_floating(dtype: dtypes.dtype, name: str) -> None:
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{name}: not implemented for {dtype}; it draws floating point numbers")


def _uniform(low: float, high: float) -> Draw:
    def draw(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
        require_floating(dtype, "uniform")
        numbers = uniforms(count, dtype, device, generator)
        if low == 0 and high == 1 and not dtype.is_half:
            return numbers
        first, last = np.array([low, high]).astype(dtype.numpy).astype(numbers.dtype)
        # One rounding, as a fused multiply-add gives. The upper bound itself is never drawn.
        numbers = (numbers * np.float64(last - first) + first).astype(numbers.dtype).astype(dtype.numpy)
        return np.asarray(np.where(numbers == last, first, numbers))

    return _on_gpu(draw, philox.uniform, float(low), float(high))


_unit_uniform = _uniform(0.0, 1.0)


def _define_factory(name: str, draw: Draw, refill: str) -> Callable[..., Any]:
    def create(
        *size: Any, generator: Source = None, dtype: Any = None, device: DeviceLike = None, **options: Any
    ) -> Any:
        shape, dtype = shape_from(size, options), element_type(dtype, dtypes.default_float(), options)
        require_floating(dtype, name)
        return finish(drawn(draw, shape, dtype, placement(device, options), generator), name, options)

    def like(
        input: Tensor,
        *,
        generator: Source = None,
        dtype: Any = None,
        device: DeviceLike = None,
        memory_format: Any = None,
        **options: Any,
    ) -> Any:
        result = functions["empty_like"](input, dtype=dtype, device=device, memory_format=memory_format)
        return finish(getattr(result, refill)(generator=generator), f"{name}_like", options)

    publish(f"{name}_like", method=False)(like)
    return publish(name, method=False)(create)


rand, randn = (
    _define_factory("rand", _unit_uniform, "uniform_"),
    _define_factory("randn", _normals, "normal_"),
)


@method
def uniform_(
    self: Tensor, low: float = 0.0, to: float = 1.0, *, generator: Source = None, **bound: float
) -> Tensor:
    low, high = plain_number(bound.pop("from", low), "uniform_"), plain_number(to, "uniform_")
    if bound:
        raise TypeError(f"uniform_() got an unexpected keyword argument {next(iter(bound))!r}")
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"uniform_ expects a finite range [from, to), but found from={low} and to={high}")
    return _refill(self, _uniform(low, high), generator, "uniform_")


@method
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Source = None) -> Tensor:
    mean, std = plain_number(mean, "normal_"), plain_number(std, "normal_")
    require_floating(self.dtype, "normal_")
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")

    def draw(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
        in_blocks = self._layout.contiguous
        numbers = (
            _normals(count, dtype, device, generator)
            if in_blocks
            else _normals_in_turn(count, device, generator)
        )
        return numbers if mean == 0 and std == 1 else numbers * std + mean

    return _refill(self, _on_gpu(draw, philox.normal, float(mean), float(std)), generator, "normal_")


@publish(method=False)
@takes_out
def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Source = None, **options: Any
) -> Any:
    given = [x for x in (mean, std) if isinstance(x, Tensor)]
    if size is not None or not given:
        late = {name: options.pop(name) for name in ("requires_grad",) if name in options}
        return finish(
            normal_(functions["empty"](size, **options), mean, std, generator=generator), "normal", late
        )
    result = given[0].new_empty(ir.broadcast_shapes(*(x.shape for x in given)))
    if isinstance(std, Tensor):
        if std.numel() and not std.min() >= 0:
            raise RuntimeError("normal expects all elements of std >= 0.0")
        result = normal_(result, generator=generator) * std.detach()
    else:
        normal_(result, 0.0, std, generator=generator)
    result = (result + (mean.detach() if isinstance(mean, Tensor) else mean)).to(given[0].dtype)
    return finish(with_zero_gradient(result, given), "normal", options)


@composite(name="sample")
def _constant_in(result: Value, parameters: Sequence[Value]) -> Value:
    def rule(grad: Value, out: Value, result: Value, *parameters: Value) -> list[Value | None]:
        return [None, *(ir.full_like(x, 0) for x in parameters)]

    return ir.with_gradient(result, [result, *parameters], rule)


def with_zero_gradient(result: Tensor, parameters: Sequence[Tensor]) -> Any:
    """A sample requires grad if its parameters do, and gives them a gradient of zero."""
    tracked = [x for x in parameters if x.requires_grad]
    return _constant_in(result, tracked) if tracked else result


def _integers(low: int, high: int, name: str) -> Draw:
    low, high = operator.index(low), operator.index(high)
    if low >= high:
        raise RuntimeError(f"{name} expects 'from' to be less than 'to', but got from={low} >= to={high}")

    def draw(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
        if low < dtype.lowest or high - 1 > dtype.highest:
            raise RuntimeError(f"{name}: the range [{low}, {high}) is out of bounds for {dtype}")
        span = high - low
        words = (
            draw_words(count, device, generator)
            if span < 1 << 28
            else draw_double_words(count, device, generator)
        )
        if span == 1 << 64:
            return words.view(np.int64)
        result: Array = (words % span).astype(np.int64) + low
        return result

    return _on_gpu(draw, philox.integers, low, high - low) if high - low < 1 << 62 else draw


@publish(method=False)
def randint(
    *arguments: Any, generator: Source = None, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Any:
    """Take `(high, size)` or `(low, high, size)`, by position or by name."""
    given = [*arguments, *(options.pop(name) for name in ("low", "high", "size") if name in options)]
    if len(given) not in (2, 3) or not isinstance(given[-1], (tuple, list)):
        raise TypeError("randint takes (high, size) or (low, high, size), where size is a tuple")
    low, high, size = [0, *given][-3:]
    dtype, where = element_type(dtype, dtypes.int64, options), placement(device, options)
    result = drawn(_integers(low, high, "randint"), shape_from((size,), {}), dtype, where, generator)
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
) -> Any:
    result = functions["empty_like"](input, dtype=dtype, device=device, memory_format=memory_format)
    random_(result, *((int(low),) if high is None else (low, high)), generator=generator)
    return finish(result, "randint_like", options)


@method
def random_(self: Tensor, *bounds: Any, generator: Source = None, **named: Any) -> Tensor:
    given = [*bounds, *(named.pop(name) for name in ("from", "to") if name in named)]
    if named or len(given) > 2:
        raise TypeError("random_ takes (), (to) or (from, to)")
    low, high = given if len(given) == 2 else (0, given[0] if given else None)
    dtype = self.dtype
    if high is None:
        high = 1 + (1 << DIGITS[dtype] if dtype.is_floating_point else int(dtype.highest))
    draw = _integers(low, high, "random_")
    if not given and dtype is dtypes.int32:
        return _refill(
            self, lambda count, _, *source: draw_words(count, *source) % np.int64(high), generator, "random_"
        )
    return _refill(self, draw, generator, "random_")


def _permutation(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
    swaps = max(count - 1, 0)
    partners = draw_words(swaps, device, generator).astype(np.int64) % np.arange(count, 1, -1) + np.arange(
        swaps
    )
    order = list(range(count))
    for position, partner in enumerate(partners.tolist()):
        order[position], order[partner] = order[partner], order[position]
    return np.array(order, np.int64)


@publish(method=False)
def randperm(
    n: int, *, generator: Source = None, dtype: Any = None, device: DeviceLike = None, **options: Any
) -> Any:
    shape, dtype = shape_from((n,), {}), element_type(dtype, dtypes.int64, options)
    if shape[0] - 1 > (1 << DIGITS[dtype] if dtype.is_floating_point else dtype.highest):
        raise RuntimeError(f"randperm: n={n} is too large for {dtype}")
    return finish(
        drawn(_permutation, shape, dtype, placement(device, options), generator), "randperm", options
    )


@method
def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Source = None) -> Tensor:
    if isinstance(p, Tensor):
        require_floating(p.dtype, "bernoulli_")
        chances = sharing.read(p.expand(self.shape).permute(memory_order(self._layout))).flatten()
        if not ((chances >= 0) & (chances <= 1)).all():
            raise RuntimeError("bernoulli_ expects all probabilities to be in [0, 1]")
        return _refill(
            self, lambda n, _, *source: uniforms(n, p.dtype, *source) < chances, generator, "bernoulli_"
        )
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={p}")

    def draw(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
        return draw_chances(count, p, device, generator)

    return _refill(self, _on_gpu(draw, philox.bernoulli, float(p)), generator, "bernoulli_")


@publish()
@takes_out
def bernoulli(input: Tensor, p: float | None = None, *, generator: Source = None) -> Any:
    result = bernoulli_(input.new_empty(input.shape), input if p is None else p, generator=generator)
    return with_zero_gradient(result, [input])


def _transformed(tensor: Tensor, rule: Callable[[Array], Array], generator: Source, name: str) -> Tensor:
    return _refill(tensor, lambda n, _, *source: rule(uniforms(n, dtypes.float64, *source)), generator, name)


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Source = None) -> Tensor:
    if not lambd > 0 or not self.dtype.is_floating_point:
        raise RuntimeError(
            f"exponential_ expects lambda > 0 and a floating dtype, not {lambd} and {self.dtype}"
        )
    return _transformed(self, lambda u: -1 / lambd * np.log1p(-u), generator, "exponential_")


@method
def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Source = None) -> Tensor:
    if not sigma > 0 or not self.dtype.is_floating_point:
        raise RuntimeError(f"cauchy_ expects sigma > 0 and a floating dtype, not {sigma} and {self.dtype}")
    return _transformed(self, lambda u: median + sigma * np.tan(math.pi * (u - 0.5)), generator, "cauchy_")


@method
def geometric_(self: Tensor, p: float, *, generator: Source = None) -> Tensor:
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}")
    return _transformed(self, lambda u: np.ceil(np.log(u) / math.log1p(-p)), generator, "geometric_")


@method
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Source = None) -> Tensor:
    require_floating(self.dtype, "log_normal_")
    if not std > 0:
        raise RuntimeError(f"log_normal_ expects std > 0.0, but found std={std}")
    return _refill(
        self,
        lambda n, _, *source: np.exp(_normals_in_turn(n, *source) * std + mean),
        generator,
        "log_normal_",
    )
