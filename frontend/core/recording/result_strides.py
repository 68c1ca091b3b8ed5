"""The order in which a result's dimensions lie in memory, as PyTorch chooses it.

It decides whether a later `view` works, whether `contiguous` copies, and where random draws land. A rule
takes the operands' layouts and the result's shape, and returns the dimensions from the outermost to the
innermost, or None for row-major. Its keyword-only parameters receive the call's arguments of those names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from braze.core.tensor.layout import Layout

Order: TypeAlias = tuple[int, ...] | None
Rule: TypeAlias = Callable[..., Order]


def elementwise(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    """Each pair of dimensions lies as in the first operand that moves along both."""
    if all([layout.contiguous for layout in layouts]):
        return None
    operands = [_moving_strides(layout, len(shape)) for layout in layouts if len(layout.shape) <= len(shape)]
    return _following(operands, layouts, shape)


def indexed(layouts: Sequence[Layout], shape: Sequence[int], *, indices: Sequence[Any]) -> Order:
    """As if elementwise: the tensor moves along the dimensions that stay, and the indices along theirs."""
    if all([layout.contiguous for layout in layouts]):
        return None
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    own = _moving_strides(layouts[0], len(layouts[0].shape))
    kept = [stride for dim, stride in enumerate(own) if dim not in dims]
    start = place_of_indexed(dims)
    end = start + len(shape) - len(kept)
    operands = [kept[:start] + [0] * (end - start) + kept[start:]]
    operands += [_moving_strides(index, end) + [0] * (len(shape) - end) for index in layouts[1:]]
    return _following(operands, layouts, shape)


def place_of_indexed(dims: Sequence[int]) -> int:
    """Indexed dimensions that are neighbours stay in place; others move to the front."""
    return min(dims) if max(dims) - min(dims) + 1 == len(dims) else 0


def like_first(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    return elementwise(layouts[:1], shape) if len(layouts[0].shape) == len(shape) else None


def channels_last(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    """Images keep their channels last, and lose any other order."""
    fits = len(layouts[0].shape) == len(shape) and _has_channels_last(layouts[0].shape, layouts[0].strides)
    return (0, *range(2, len(shape)), 1) if fits else None


def channels_last_in(rank: int) -> Rule:
    """Return the rule for an operation over `rank` dimensions, whose images may lack a batch."""
    return lambda layouts, shape: channels_last(layouts, shape) if len(shape) == rank + 2 else None


def convolved(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    """Either the image or the weight may ask for it."""
    return channels_last(layouts, shape) or channels_last(layouts[1:], shape)


def joined(layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    images = all(_has_channels_last(x.shape, x.strides) for x in layouts)
    return channels_last(layouts, shape) if images else None


def stacked(layouts: Sequence[Layout], shape: Sequence[int], *, dim: int = 0) -> Order:
    """The pieces are joined along `dim`, which is then split in two; or else along a new last dimension."""
    dim %= len(shape)
    if dim == len(shape) - 1:
        images = all(_has_channels_last((*x.shape, 1), (*x.strides, 1)) for x in layouts)
        return (0, *range(2, len(shape)), 1) if images else None
    order = joined(layouts, layouts[0].shape)
    return order and tuple(new for old in order for new in range(old + (old > dim), old + (old >= dim) + 1))


def may_reorder(rule: Rule, layouts: Sequence[Layout]) -> bool:
    """Say whether a rule could give another order than row-major, for any sizes of such operands."""
    rule = getattr(rule, "func", rule)
    if rule in (joined, stacked):
        return any(len(layout.shape) > 2 for layout in layouts)
    return rule not in (elementwise, indexed, like_first) or not all(x.contiguous for x in layouts)


def _moving_strides(layout: Layout, rank: int) -> list[int]:
    own = [stride * (extent > 1) for extent, stride in zip(layout.shape, layout.strides)]
    return [0] * (rank - len(own)) + own


def _following(operands: Sequence[Sequence[int]], layouts: Sequence[Layout], shape: Sequence[int]) -> Order:
    if len(shape) < 2 or (len(shape) == 2 and all([outer > inner for outer, inner in operands if outer])):
        return None
    order = _by_strides(operands, shape)
    # Dimensions of size 1 fit anywhere, but a convolution looks at their strides too.
    image = channels_last(layouts, shape)
    return image if order and image and _without_ones(image, shape) == _without_ones(order, shape) else order


def _has_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    rank = len(shape)
    if rank not in (4, 5) or 0 in shape or not strides[1]:
        return False
    span = 0  # Of the dimensions that lie further in.
    for dim in (1, *range(rank - 1, 1, -1), 0):
        # Where a whole image spans just one channel's stride, both formats fit, and row-major wins.
        if strides[dim] < span or (dim == 0 and span == strides[1]):
            return False
        span = strides[dim] * shape[dim]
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
