"""From a generator to a tensor: generated code draws on the host, and Philox draws within a GPU's kernels."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from braze import ir
from braze.core.recording import host_memory
from braze.core.recording.composite import composite
from braze.core.recording.writes import assign, check_writable
from braze.core.tensor.layout import dense_layout, memory_order, permuted_layout
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.ops.random import philox
from braze.ops.random.generators import Generator, generator_for
from braze.runtime.realize import realize

Source: TypeAlias = Generator | None
# Takes a shape, a dtype, a device and a generator.
Draw: TypeAlias = Callable[[Sequence[int], dtypes.dtype, str, Source], Tensor]

# PyTorch draws normal numbers this many at a time, and in pairs if there are fewer.
NORMAL_BLOCK = 16


@dataclass(slots=True)
class Routine:
    """One of `backends/llvm/routines/draws.py`, with its parameters and the dtype that it writes."""

    name: str
    dtype: dtypes.dtype
    reals: tuple[float, float] = (0.0, 0.0)
    integers: tuple[int, int] = (0, 0)


_KEY = Routine("integers_i64", dtypes.int64)


@functools.cache
def _native(name: str) -> tuple[Callable[[bytes], None], Callable[..., bytes]]:
    twister = importlib.import_module("braze.runtime.cpu.twister")  # It loads LLVM.
    return twister.routine(name), twister.record


def _run(routine: Routine, stream: Generator, address: int, count: int) -> None:
    function, record = _native(routine.name)
    twister = stream.twister
    function(record(twister.address, address, count, *routine.reals, *routine.integers))


def _room_for(shape: Sequence[int], dtype: dtypes.dtype) -> Tensor:
    return host_memory.uninitialized(dense_layout(tuple(shape), dtype, "cpu"))


def mapping(draw: Callable[..., Tensor], shape: Sequence[int], *parameters: Tensor) -> Tensor:
    """Return `draw(shape, *parameters)`, as the `randomness` of each running `vmap` asks."""
    if not modes.levels:
        return draw(shape, *parameters)
    from braze.core.transforms.draws import drawn

    return drawn(draw, shape, parameters)


def on_host(routine: Routine, shape: Sequence[int], device: str, generator: Source) -> Tensor:
    """Draw on the host, from the stream of `device`."""
    if modes.levels:
        return mapping(lambda shape: on_host(routine, shape, device, generator), shape)
    stream, result = generator_for(device, generator), _room_for(shape, routine.dtype)
    _run(routine, stream, result._cell.node.buffer.address, result._layout.numel)
    return result


def computed(result: Tensor) -> Tensor:
    """Finish a draw on the CPU now, so that its words are freed and its errors raised."""
    if result._layout.device == "cpu" and (node := result._cell.node) is not None and node.buffer is None:
        realize([node])
    return result


def delivered(result: Tensor, dtype: dtypes.dtype, device: str) -> Tensor:
    return result if result._layout.dtype is dtype and device == "cpu" else computed(result.to(device, dtype))


def in_kernel(
    sample: Callable[..., Any],
    shape: Sequence[int],
    dtype: dtypes.dtype,
    device: str,
    generator: Source,
    *own: float,
) -> Tensor:
    if modes.levels:
        return mapping(lambda shape: in_kernel(sample, shape, dtype, device, generator, *own), shape)
    return sample(tuple(shape), dtype, philox_key(device, generator), *own, device=device)


def philox_key(device: str, generator: Source) -> int:
    return host_memory.read_number(on_host(_KEY, (), device, generator))


def _real(dtype: dtypes.dtype) -> tuple[str, dtypes.dtype]:
    return ("double", dtype) if dtype is dtypes.float64 else ("float", dtypes.float32)


@composite(name="uniform")
def _rounded_below(numbers: Value, low: Operand, high: Operand, dtype: dtypes.dtype) -> Value:
    """Rounding may reach the upper bound, which is never drawn."""
    rounded = numbers.to(dtype)
    return ir.where(ir.eq(rounded, high), low, rounded)


def uniforms(
    shape: Sequence[int],
    dtype: dtypes.dtype,
    device: str,
    generator: Source,
    low: float = 0.0,
    high: float = 1.0,
) -> Tensor:
    if device != "cpu":
        return in_kernel(philox.uniform, shape, dtype, device, generator, low, high)
    element, drawn = _real(dtype)
    if drawn is dtype:
        return on_host(Routine(f"uniform_{element}", dtype, (low, high)), shape, device, generator)
    low, high = (float(dtype.numpy.type(bound)) for bound in (low, high))
    return computed(_rounded_below(uniforms(shape, drawn, device, generator, low, high), low, high, dtype))


def normals(
    shape: Sequence[int], dtype: dtypes.dtype, device: str, generator: Source, mean: float = 0.0,
    std: float = 1.0, in_blocks: bool = True,
) -> Tensor:  # fmt: skip
    if modes.levels:
        return mapping(lambda shape: normals(shape, dtype, device, generator, mean, std, in_blocks), shape)
    if device != "cpu":
        return in_kernel(philox.normal, shape, dtype, device, generator, mean, std)
    element, drawn = _real(dtype)
    stream, result = generator_for(device, generator), _room_for(shape, drawn)
    address, count = result._cell.node.buffer.address, result._layout.numel
    if count < NORMAL_BLOCK or not in_blocks:
        _run(Routine(f"normal_{element}", drawn, (mean, std)), stream, address, count)
        return delivered(result, dtype, device)
    blocks, ragged = Routine(f"normal_blocks_{element}", drawn, (mean, std)), count % NORMAL_BLOCK
    _run(blocks, stream, address, count - ragged)
    if ragged:
        # A ragged end is drawn, unless the type is a half one, and then drawn again as a whole block.
        last = address + (count - NORMAL_BLOCK) * drawn.itemsize
        _run(Routine(f"uniform_{element}", drawn), stream, last, 0 if dtype.is_half else ragged)
        _run(blocks, stream, last, NORMAL_BLOCK)
    return delivered(result, dtype, device)


def refill(tensor: Tensor, draw: Draw, generator: Source, name: str) -> Tensor:
    """Overwrite a tensor with a draw, in the order of its memory."""
    layout = tensor._layout
    check_writable(tensor, name)
    if layout.contiguous:
        result = draw(layout.type.shape, layout.dtype, layout.device, generator)
    else:
        order = memory_order(layout)
        result = draw([layout.shape[dim] for dim in order], layout.dtype, layout.device, generator)
        result._layout = permuted_layout(result._layout, order)
    assign(tensor, result, name)
    return tensor


def waiting_times(uniform: Value, dtype: dtypes.dtype) -> Value:
    """Return -log(1 - u) for float64 uniforms, in the type of `dtype`'s arithmetic."""
    own = dtypes.computed_in(dtype)
    if own is dtypes.float64:
        return -ir.log1p(-uniform)
    return -ir.where(uniform < 0.5, ir.log1p(-uniform.to(own)), ir.log((1 - uniform).to(own)))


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
