"""Padding and shuffles, which move elements without arithmetic."""

from __future__ import annotations

from typing import Any

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.ir import Index, Operand, Shape, Value
from braze.nn.functional.common import clamped, take


def _extended(x: Value, dim: int, before: Index, after: Index, mode: str) -> Value:
    size = x.shape[dim]
    if mode == "circular":
        if max(before, after) > size:
            raise RuntimeError(
                f"circular padding ({before}, {after}) would wrap more than once around {size}"
            )
        x = x.narrow(dim, max(-before, 0), size + min(before, 0) + min(after, 0))
        size, before, after = x.shape[dim], max(before, 0), max(after, 0)
    if size + before + after < 1 or size == 0:
        raise RuntimeError(f"padding ({before}, {after}) leaves nothing of a dimension of size {size}")
    position = ir.iota((size + before + after,)) - before
    if mode == "circular":
        return take(x, dim, ir.fmod(position + before * size, size))
    if mode == "replicate":
        return take(x, dim, clamped(position, 0, size - 1))
    if max(before, after) >= size:
        raise RuntimeError(
            f"reflection padding ({before}, {after}) must be less than the dimension's size {size}"
        )
    return take(x, dim, (size - 1) - ir.abs((size - 1) - ir.abs(position)))


@composite(keeps_layout=result_strides.channels_last)
def pad(input: Value, pad: Shape, mode: str = "constant", value: Operand | None = None) -> Value:
    """Extend the last dimensions with a constant, a reflection, the edge or the other end."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(
            f"padding {pad} must be pairs, at most one for each dimension of {list(input.shape)}"
        )
    rank = len(pad) // 2
    widths = [*[(0, 0)] * (input.ndim - rank), *reversed(list(zip(pad[::2], pad[1::2])))]
    if mode == "constant":
        if any(size + min(low, 0) + min(high, 0) < 0 for size, (low, high) in zip(input.shape, widths)):
            raise RuntimeError(f"padding {pad} removes more than there is of shape {list(input.shape)}")
        return ir.pad(input, widths, 0 if value is None else value)
    if (
        mode not in ("reflect", "replicate", "circular")
        or not 1 <= rank <= 3
        or input.ndim - rank not in (1, 2)
    ):
        raise NotImplementedError(
            f"mode {mode!r} is not supported for padding {pad} of shape {list(input.shape)}"
        )
    if value is not None:
        complaint = ir.Complaint(RuntimeError, f"pad: mode {mode!r} takes no value")
        input = ir.check(input, ir.ne(value, 0), complaint)
    for dim in range(input.ndim - rank, input.ndim):
        input = _extended(input, dim, *widths[dim], mode)
    return input


def _reordered(x: Value, split: Shape, order: Any, joined: Shape) -> Value:
    lead = x.shape[:-3]
    order = [*range(len(lead)), *[len(lead) + dim for dim in order]]
    return x.reshape((*lead, *split)).permute(order).reshape((*lead, *joined))


@composite
def pixel_shuffle(input: Value, upscale_factor: int) -> Value:
    """Trade channels for height and width."""
    factor = upscale_factor
    if input.ndim < 3 or factor <= 0 or input.shape[-3] % factor**2 != 0:
        raise RuntimeError(
            f"the channels of shape {list(input.shape)} do not divide by the square of {factor}"
        )
    channels, (height, width) = input.shape[-3] // factor**2, input.shape[-2:]
    split = (channels, factor, factor, height, width)
    return _reordered(input, split, (0, 3, 1, 4, 2), (channels, height * factor, width * factor))


@composite
def pixel_unshuffle(input: Value, downscale_factor: int) -> Value:
    """Trade height and width for channels."""
    factor = downscale_factor
    if input.ndim < 3 or factor <= 0 or any(size % factor != 0 for size in input.shape[-2:]):
        raise RuntimeError(f"the height and width of shape {list(input.shape)} do not divide by {factor}")
    channels, height, width = input.shape[-3], input.shape[-2] // factor, input.shape[-1] // factor
    split = (channels, height, factor, width, factor)
    return _reordered(input, split, (0, 2, 4, 1, 3), (channels * factor**2, height, width))


@composite
def channel_shuffle(input: Value, groups: int) -> Value:
    """Interleave the groups of channels."""
    if input.ndim < 3 or groups <= 0 or input.shape[1] % groups != 0:
        raise RuntimeError(f"the channels of shape {list(input.shape)} do not split into {groups} groups")
    batch, channels, *rest = input.shape
    return input.reshape((batch, groups, channels // groups, *rest)).transpose(1, 2).reshape(input.shape)
