"""The order in which a result's dimensions lie in memory, as PyTorch chooses it.

It decides whether a later `view` works, whether `contiguous` copies, and where random draws land. A rule
takes the operands' layouts and the result's shape, and returns the dimensions from the outermost to the
innermost, or None for row-major.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from braze.layout import Layout

Order: TypeAlias = tuple[int, ...] | None
Rule: TypeAlias = Callable[[Sequence[Layout], Sequence[int]], Order]


def elementwise(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    """Each pair of dimensions lies as in the first operand that moves along both."""
    if all(layout.contiguous for layout in layouts):
        return None
    operands = []
    for layout in layouts:
        own = [stride * (extent > 1) for extent, stride in zip(layout.shape, layout.strides)]
        if len(own) <= len(shape):
            operands.append([0] * (len(shape) - len(own)) + own)
    order = _by_strides(operands, shape)
    # Dimensions of size 1 fit anywhere, but a convolution looks at their strides too.
    image = channels_last(layouts, shape)
    return image if order and image and _without_ones(image, shape) == _without_ones(order, shape) else order


def like_first(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    return elementwise(layouts[:1], shape) if len(layouts[0].shape) == len(shape) else None


def channels_last(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    """Images keep their channels last, and lose any other order."""
    fits = len(layouts[0].shape) == len(shape) and _has_channels_last(layouts[0])
    return (0, *range(2, len(shape)), 1) if fits else None


def channels_last_in(rank: int) -> Rule:
    """Return the rule for an operation over `rank` dimensions, whose images may lack a batch."""
    return lambda layouts, shape: channels_last(layouts, shape) if len(shape) == rank + 2 else None


def convolved(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    """Either the image or the weight may ask for it."""
    return channels_last(layouts, shape) or channels_last(layouts[1:], shape)


def joined(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    return channels_last(layouts, shape) if all(map(_has_channels_last, layouts)) else None


def _has_channels_last(layout: Layout) -> bool:
    rank, strides = len(layout.shape), layout.strides
    if rank not in (4, 5) or not layout.numel or not strides[1]:
        return False
    span = 0  # Of the dimensions that lie further in.
    for dim in (1, *range(rank - 1, 1, -1), 0):
        # Where a whole image spans just one channel's stride, both formats fit, and row-major wins.
        if strides[dim] < span or (dim == 0 and span == strides[1]):
            return False
        span = strides[dim] * layout.shape[dim]
    return True


def _without_ones(order: Sequence[int], shape: Sequence[int]) -> list[int]:
    return [dim for dim in order if shape[dim] != 1]


def _by_strides(operands: Sequence[Sequence[int]], shape: Sequence[int]) -> Order:
    def belongs_inside(dim: int, other: int) -> bool | None:
        for strides in operands:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] < strides[other]
                if shape[dim] < shape[other]:
                    return True
        return None

    movable = _without_ones(range(len(shape)), shape)
    order = list(movable)
    # Each dimension in turn sinks inward. One that no operand compares it with stays where it is.
    for start in reversed(range(len(order))):
        place = start
        for inner in range(start + 1, len(order)):
            sinks = belongs_inside(order[place], order[inner])
            if sinks is False:
                break
            if sinks:
                order[place], order[inner], place = order[inner], order[place], inner
    moved = dict(zip(movable, order))
    return None if order == movable else tuple(moved.get(dim, dim) for dim in range(len(shape)))
