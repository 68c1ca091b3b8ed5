"""Pooling. Each family is written once and made for one, two and three dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.registry import described
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Shape, Value, Windows, dtypes
from braze.nn.functional.common import along, check_rank, floating, per_dimension, take
from braze.nn.functional.windows import sliding
from braze.ops.values import reject_complex

RANKS = (1, 2, 3)
NOWHERE = int(dtypes.int32.highest)


def _windows(
    input: Value, rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Windows:
    check_rank(input, (rank + 1, rank + 2))
    kernel, padding = per_dimension(kernel, rank, "kernel_size"), per_dimension(padding, rank, "padding")
    stride = kernel if stride is None or stride == () else per_dimension(stride, rank, "stride")
    if any(width > extent // 2 for width, extent in zip(padding, kernel)):
        raise RuntimeError(f"padding {padding} must be at most half of the kernel size {kernel}")
    dilation = per_dimension(dilation, rank, "dilation")
    return sliding(input.shape[-rank:], kernel, stride, dilation, padding, None, ceil_mode)


def _first_largest(entries: Value, places: Value, dims: Sequence[int]) -> tuple[Value, Value]:
    """Return the maximum over `dims` and the least of the `places` that hold it, keeping dimensions."""
    best = entries.amax(dims, True)
    # Of several NaNs PyTorch takes the last, so their places are counted down from -1.
    ranks = ir.where(ir.ne(entries, entries), -1 - places, ir.where(ir.eq(entries, best), places, NOWHERE))
    chosen = ranks.amin(dims, True)
    return best, ir.where(chosen < 0, -1 - chosen, chosen)


def _in_rank(rank: int) -> dict[str, Any]:
    autocast = "float32 on cpu" if rank == 3 else None
    return {"keeps_layout": result_strides.channels_last_in(rank), "autocast": autocast}


def _max_pool(rank: int) -> Callable[..., Any]:
    def rule(grad: Value, out: Value, entries: Value, places: Value, chosen: Value) -> list[Value | None]:
        return [ir.where(ir.eq(places, chosen), grad, 0), None, None]

    @composite(name=f"max_pool{rank}d", saves=Saves.VIEWS if rank == 1 else Saves.INPUTS, **_in_rank(rank))
    @described(f"Take the maximum of each sliding {rank}-D window, and perhaps its index.")
    def max_pool(
        input: Value, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
        ceil_mode: bool = False, return_indices: bool = False,
    ) -> Any:  # fmt: skip
        windows = _windows(input, rank, kernel_size, stride, padding, dilation, ceil_mode)
        entries = windows.read(input, input.dtype.lowest)
        if return_indices or any(windows.before):
            flat = ir.iota((ir.product(windows.sizes),)).reshape(windows.sizes)
            places = windows.read(flat.to(dtypes.int32), NOWHERE)
        else:
            # Any numbering in the same order breaks ties alike, and this one is the same in each window.
            places = (
                ir.iota((ir.product(windows.kernel),))
                .to(dtypes.int32)
                .reshape((*windows.kernel, *[1] * rank))
            )
        best, chosen = _first_largest(entries, places, windows.kernel_dims)
        shape = (*input.shape[:-rank], *windows.counts)
        result = ir.with_gradient(best, [entries, places, chosen], rule).reshape(shape)
        return (result, chosen.reshape(shape).to(dtypes.int64)) if return_indices else result

    return max_pool


def _avg_pool(rank: int) -> Callable[..., Any]:
    @composite(name=f"avg_pool{rank}d", **_in_rank(rank))
    @described(f"Average over sliding {rank}-D windows.")
    def avg_pool(
        input: Value, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
        count_include_pad: bool = True, divisor_override: int | None = None,
    ) -> Value:  # fmt: skip
        if divisor_override == 0:
            raise RuntimeError("divisor_override must not be zero")
        windows = _windows(input, rank, kernel_size, stride, padding, 1, ceil_mode)
        divisor: Any = divisor_override or 1
        for dim in range(0 if divisor_override else rank):
            margin, extent = windows.before[dim] if count_include_pad else 0, windows.kernel[dim]
            if windows.before[dim] <= margin and windows.after(dim) <= margin:
                divisor = divisor * extent
            else:
                start = (
                    along(ir.iota((windows.counts[dim],)), dim, rank) * windows.stride[dim]
                    - windows.before[dim]
                )
                inside = ir.minimum(start + extent, windows.sizes[dim] + margin) - ir.maximum(start, -margin)
                divisor = inside * divisor
        total = windows.read(input.widened()).sum(windows.kernel_dims)
        return (
            (total / divisor).to(input.dtype)
            if input.dtype.is_floating_point
            else ir.quotient(total, divisor)
        )

    return avg_pool


def _lp_pool(rank: int) -> Callable[..., Any]:
    @composite(name=f"lp_pool{rank}d")
    @described(f"Take the p-norm of each sliding {rank}-D window.")
    def lp_pool(
        input: Value, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> Value:
        if math.isinf(norm_type):
            magnitudes, largest = ir.abs(input), _max_pools[rank - 1]
            if norm_type > 0:
                return largest(magnitudes, kernel_size, stride, ceil_mode=ceil_mode)
            return -largest(-magnitudes, kernel_size, stride, ceil_mode=ceil_mode)
        mean = _avg_pools[rank - 1](ir.pow(floating(input), norm_type), kernel_size, stride, 0, ceil_mode)
        total = ir.where(ir.eq(mean, 0), 0, mean) * ir.product(
            per_dimension(kernel_size, rank, "kernel_size")
        )
        return ir.pow(total, 1 / norm_type).to(input.dtype)

    return lp_pool


def _output_sizes(input: Value, output_size: Any, rank: int) -> Shape:
    check_rank(input, (rank + 1, rank + 2))
    wanted = output_size if isinstance(output_size, tuple) else (output_size,) * rank
    if (
        len(wanted) != rank
        or any(size is not None and size < 0 for size in wanted)
        or 0 in input.shape[-rank:]
    ):
        raise RuntimeError(
            f"cannot pool shape {list(input.shape)} to size {output_size} in {rank} dimensions"
        )
    return tuple(own if size is None else size for own, size in zip(input.shape[-rank:], wanted))


def _bins(size: Index, count: Index) -> tuple[Value, Value]:
    """Return the positions in each of `count` bins as [slot, bin], and which of the slots are in use."""
    slot, which = ir.coordinates((size // max(count, 1) + 2, count))
    position = ir.quotient(which * size, count) + slot
    return ir.minimum(position, size - 1), position < ir.quotient((which + 1) * size + (count - 1), count)


def adaptive_mean(x: Value, sizes: Shape) -> Value:
    lead = x.ndim - len(sizes)
    if all(count != 0 and size % count == 0 for size, count in zip(x.shape[lead:], sizes)):
        split = [extent for size, count in zip(x.shape[lead:], sizes) for extent in (count, size // count)]
        return x.reshape((*x.shape[:lead], *split)).mean([lead + 1 + 2 * dim for dim in range(len(sizes))])
    for dim, count in enumerate(sizes, lead):
        position, used = _bins(x.shape[dim], count)
        used = used.reshape((*used.shape, *[1] * (x.ndim - dim - 1)))
        x = ir.where(used, take(x, dim, position), 0).sum(dim) / used.to(x.dtype).sum(0)
    return x


def _adaptive_avg_pool(rank: int) -> Callable[..., Any]:
    @composite(name=f"adaptive_avg_pool{rank}d", **_in_rank(rank))
    @described(f"Average over {rank}-D windows that are chosen to give `output_size`.")
    def adaptive_avg_pool(input: Value, output_size: Any) -> Value:
        return adaptive_mean(floating(input), _output_sizes(input, output_size, rank)).to(input.dtype)

    return adaptive_avg_pool


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    @composite(
        name=f"adaptive_max_pool{rank}d", saves=Saves.VIEWS if rank == 1 else Saves.UNSTATED, **_in_rank(rank)
    )
    @described(f"Take the maximum of {rank}-D windows that are chosen to give `output_size`.")
    def adaptive_max_pool(input: Value, output_size: Any, return_indices: bool = False) -> Any:
        sizes, lead = _output_sizes(input, output_size, rank), input.shape[:-rank]
        area = ir.product(input.shape[-rank:])
        entries, places = ir.detach(input), ir.iota((area,)).reshape(input.shape[-rank:])
        for dim in reversed(range(rank)):
            position, used = _bins(input.shape[dim - rank], sizes[dim])
            position = ir.where(used, position, position.narrow(0, 0, 1))
            entries, places = take(entries, len(lead) + dim, position), take(places, dim, position)
        chosen = _first_largest(entries, places, [-2 * (dim + 1) for dim in range(rank)])[1]
        chosen = chosen.reshape((*lead, ir.product(sizes)))
        result = ir.gather_along(input.reshape((*lead, area)), -1, chosen).reshape((*lead, *sizes))
        return (result, chosen.reshape(result.shape)) if return_indices else result

    return adaptive_max_pool


@composite(name="max_unpool", autocast="float32 on cpu")
def _unpooled(input: Value, indices: Value, sizes: Shape) -> Value:
    reject_complex(input)
    rank, area = len(sizes), ir.product(sizes)
    check_rank(input, (rank + 1, rank + 2))
    if indices.shape != input.shape or indices.dtype is not dtypes.int64:
        raise RuntimeError(
            f"expected int64 indices of shape {input.shape}, not {indices.dtype} {indices.shape}"
        )
    lead = input.shape[:-rank]
    flat = (*lead, ir.product(input.shape[-rank:]))
    at = ir.checked_index(
        indices, area, RuntimeError, "max_unpool: index {value} is outside an output of {size}"
    )
    result = ir.scatter_along(
        ir.full((*lead, area), 0, input.dtype), -1, at.reshape(flat), input.reshape(flat)
    )
    return result.reshape((*lead, *sizes))


def _max_unpool(rank: int) -> Callable[..., Any]:
    @described(f"Put what `max_pool{rank}d` chose back at its indices, among zeros.")
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Any = None,
    ) -> Tensor:
        kernel, padding = (
            per_dimension(kernel_size, rank, "kernel_size"),
            per_dimension(padding, rank, "padding"),
        )
        stride = kernel if stride is None else per_dimension(stride, rank, "stride")
        usual = [(n - 1) * s + k - 2 * p for n, s, k, p in zip(input.shape[-rank:], stride, kernel, padding)]
        sizes = tuple(usual if output_size is None else output_size)
        if len(sizes) not in (rank, rank + 2) or any(
            abs(a - b) >= s for a, b, s in zip(sizes[-rank:], usual, stride)
        ):
            raise ValueError(
                f"max_unpool{rank}d: output_size {output_size} is not within a stride of {usual}"
            )
        return _unpooled(input, indices, sizes[-rank:])

    return max_unpool


max_pool1d, max_pool2d, max_pool3d = _max_pools = list(map(_max_pool, RANKS))
avg_pool1d, avg_pool2d, avg_pool3d = _avg_pools = list(map(_avg_pool, RANKS))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, RANKS)
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, RANKS)
