"""Turning a generator's words into numbers, and those into tensors.

Each draw uses the words that PyTorch's CPU kernel would, in its order, so one seed gives the same values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from braze import ir
from braze.core.recording import host_memory
from braze.core.recording.composite import composite
from braze.core.recording.writes import assign, check_writable
from braze.core.tensor.layout import checked_type, memory_order, permuted_layout
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ops.random import philox
from braze.ops.random.generators import Generator, draw_double_words, draw_words, drawing_from
from braze.runtime.memory import allocating, require_room
from braze.runtime.settings import counters

Array: TypeAlias = NDArray[Any]
Source: TypeAlias = Generator | None
# Takes a count, a dtype, a device and a generator, and gives that many numbers.
Draw: TypeAlias = Callable[[int, dtypes.dtype, str, Source], Array]

# PyTorch applies the Box-Muller transform to this many uniforms at a time, and to pairs if there are fewer.
NORMAL_BLOCK = 16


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


def _few_uniforms(count: int, device: str, generator: Source) -> Iterator[float]:
    """`uniforms` in float64 for a Python loop, which a handful of NumPy calls would slow."""
    words = iter(draw_words(2 * count, device, generator).tolist())
    return (((high & (1 << 21) - 1) << 32 | low) * 2.0**-53 for high, low in zip(words, words))


def normals_in_turn(count: int, device: str, generator: Source) -> Array:
    stream = drawing_from(device, generator)
    numbers = [] if stream.spare_normal is None else [stream.spare_normal]
    pairs = _few_uniforms((count - len(numbers) + 1) // 2 * 2, device, generator)
    for turn, length in zip(pairs, pairs):
        radius, angle = math.sqrt(-2 * math.log1p(-length)), math.tau * turn
        numbers += (radius * math.cos(angle), radius * math.sin(angle))
    stream.spare_normal = numbers.pop() if len(numbers) > count else None
    return np.array(numbers)


def normals(count: int, dtype: dtypes.dtype, device: str, generator: Source) -> Array:
    if count < NORMAL_BLOCK:
        return normals_in_turn(count, device, generator)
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


def on_gpu(draw: Draw, sample: Callable[..., Any], *parameters: float) -> Draw:
    """Name the Philox kernel that stands in for a draw on a GPU. Rarer draws have none, and are copied."""
    draw.in_kernel = (sample, *parameters)  # type: ignore[attr-defined]
    return draw


on_gpu(normals, philox.normal, 0.0, 1.0)


@allocating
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
    return host_memory.from_array(
        draw(math.prod(shape), dtype, device, generator).reshape(shape), dtype, device
    )


def refill(tensor: Tensor, draw: Draw, generator: Source, name: str) -> Tensor:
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


def require_floating_draw(dtype: dtypes.dtype, name: str) -> None:
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{name}: not implemented for {dtype}; it draws floating point numbers")


@composite(name="sample")
def _constant_in(result: Value, parameters: Sequence[Value]) -> Value:
    def rule(grad: Value, out: Value, result: Value, *parameters: Value) -> list[Value | None]:
        return [None, *(ir.full_like(x, 0) for x in parameters)]

    return ir.with_gradient(result, [result, *parameters], rule)


def with_zero_gradient(result: Tensor, parameters: Sequence[Tensor]) -> Any:
    """A sample requires grad if its parameters do, and gives them a gradient of zero."""
    tracked = [x for x in parameters if x.requires_grad]
    return _constant_in(result, tracked) if tracked else result
