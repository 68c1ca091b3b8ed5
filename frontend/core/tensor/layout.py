"""How a tensor sees its storage: PyTorch's sizes and strides, and the chain of views that gave them.

The chain, rather than the strides, goes into the IR, so that sizes can be symbols and views fuse.
"""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from braze import ir
from braze.core.tensor.size import Size
from braze.core.tensor.view_kinds import (
    AS_COMPLEX,
    AS_REAL,
    BITCAST,
    CONJUGATE,
    NARROW,
    PERMUTE,
    RESHAPE,
    STRIDED,
    UNFOLD,
    Step,
    Strides,
    ViewKind,
    contiguous_strides,
)
from braze.ir import Index, Value, dtypes
from braze.ir.primitives.sources import parameter
from braze.runtime.bounded import remember
from braze.runtime.lazy import TensorType, find_type, tensor_type

MAXIMUM_RANK = 64
MAXIMUM_BYTES = 1 << 62
CACHED_VIEWS = 16384
RECENT_TYPES = 1024
LONGEST_CHAIN = 12


class Layout:
    """A view of storage of type `root`. Equal layouts are nearly always one object, and key caches."""

    def __init__(
        self, root: TensorType, type: TensorType, strides: Strides, parent: Layout | None, step: Step | None
    ) -> None:
        shape = type.shape
        self.root = root
        self.type = type
        self.shape = Size(shape)
        self.dtype = type.dtype
        self.device = type.device
        self.kind = type.stored.family  # The dtype and the rank.
        self.strides = strides
        self.numel = numel = math.prod(shape)
        self.parent = parent
        self.views: dict[Hashable, Any] = {}
        self.steps: tuple[Step, ...] = ()
        # The offset is the sum of each start times its stride, in which a complex number counts twice.
        self.start_strides: Strides = ()
        self.conjugated = False  # If so, its elements are not those in memory.
        self.family: tuple[Hashable, ...] = ()
        self.sizes: tuple[int, ...] = ()
        self.contiguous, self.overlaps = True, False
        self.form: Hashable = (type.dtype, len(shape), type.device)  # All but the sizes.
        if parent is None or step is None:
            return
        kind, options, sizes = step
        self.steps = (*parent.steps, step)
        self.start_strides = parent.start_strides
        if kind.takes_start:
            stride = parent.strides[options[0]] if kind is NARROW else 1
            self.start_strides += (stride << self.dtype.is_complex,)
        self.conjugated = parent.conjugated != (kind is CONJUGATE)
        self.family = (*parent.family, (kind, options, len(sizes)))
        self.sizes = parent.sizes + sizes
        span = 1
        for dim in range(len(shape) - 1, -1, -1) if numel else ():
            if shape[dim] != 1:
                if strides[dim] != span:
                    self.contiguous = False
                    self.overlaps = self.overlaps or strides[dim] == 0
                span *= shape[dim]
        self.form = (self.form, self.family, self.contiguous)

    def stepped(self, step: Step) -> Layout | None:
        """Return the layout after one more view, or None if it would need a copy."""
        kind, options, sizes = step
        if (shape := kind.plain_shape(self, options, sizes)) is not None:
            type = tensor_type(shape, self.dtype, self.device)
        else:
            result = kind.read(parameter(self.shape, self.dtype), 0, options, sizes)
            type = checked_type(result.shape, result.dtype, self.device)
        strides = kind.strides(self, type.shape, options)
        return None if strides is None else Layout(self.root, type, strides, self, step)

    def ancestors(self) -> Iterator[Layout]:
        layout: Layout | None = self
        while layout is not None:
            yield layout
            layout = layout.parent

    def offset(self, starts: Sequence[int]) -> int:
        return sum(map(operator.mul, starts, self.start_strides)) >> self.dtype.is_complex

    def bound(self, starts: Iterator[Any], sizes: Iterator[Index]) -> list[tuple[ViewKind, tuple[Any, ...]]]:
        """Pair each step with its arguments, taking its start and sizes from the iterators."""
        return [
            (kind, (next(starts) if kind.takes_start else None, options, [next(sizes) for _ in own]))
            for kind, options, own in self.steps
        ]


def read_through(root: Value, steps: Sequence[tuple[ViewKind, tuple[Any, ...]]]) -> Value:
    for kind, arguments in steps:
        root = kind.read(root, *arguments)
    return root


def write_through(root: Value, new: Value, steps: Sequence[tuple[ViewKind, tuple[Any, ...]]]) -> Value:
    """Return the storage after `new`, broadcast and cast as needed, is written through a view of it."""
    if sum(kind.is_partial for kind, _ in steps) > 1 and (at := coordinates_through(root, steps)):
        distinct = not any(kind in (UNFOLD, STRIDED) for kind, _ in steps)
        return ir.scatter(root, ir.coerce(new, root.dtype).expand(at[0].shape), at, distinct=distinct)
    olds = [root]
    for kind, arguments in steps:
        olds.append(kind.read(olds[-1], *arguments))
    seen = olds.pop()
    new = ir.coerce(new, seen.dtype).expand(seen.shape)
    for kind, arguments in reversed(steps):
        new = kind.write(olds.pop(), new, *arguments)
    return new


def coordinates_through(root: Value, steps: Sequence[tuple[ViewKind, tuple[Any, ...]]]) -> list[Value]:
    """Return where in the storage each element of a view lies, or nothing if it is seen as another dtype."""
    if any(kind in (BITCAST, AS_REAL, AS_COMPLEX, CONJUGATE) for kind, _ in steps):
        return []
    return [read_through(axis, steps) for axis in ir.coordinates(root.shape)]


def checked_type(shape: Sequence[Index], dtype: dtypes.dtype, device: str) -> TensorType:
    extents = tuple(map(int, shape))
    if (known := find_type((extents, dtype, device))) is not None:
        return known
    if extents and min(extents) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(extents)}")
    if len(extents) > MAXIMUM_RANK:
        raise RuntimeError(f"a tensor may have at most {MAXIMUM_RANK} dimensions, not {len(extents)}")
    if math.prod(filter(None, extents)) * dtype.itemsize > MAXIMUM_BYTES:
        raise RuntimeError(f"Storage size calculation overflowed with sizes={list(extents)}")
    return tensor_type(extents, dtype, device)


def dense(type: TensorType) -> Layout:
    """Return the layout of a tensor that is the whole of its storage."""
    if type.layout is None:
        type.layout = Layout(type, type, contiguous_strides(type.shape), None, None)
    layout: Layout = type.layout
    return layout


_recent: dict[Hashable, Layout] = {}


def dense_layout(shape: tuple[int, ...], dtype: dtypes.dtype, device: str) -> Layout:
    """`dense(checked_type(...))`, with one lookup for a type that has come up lately."""
    key = (shape, dtype, device)
    return _recent.get(key) or remember(_recent, key, dense(checked_type(shape, dtype, device)), RECENT_TYPES)


def memory_order(layout: Layout) -> tuple[int, ...]:
    """Return a layout's dimensions from the outermost in memory to the innermost."""
    dims = range(len(layout.shape))
    if layout.contiguous or layout.overlaps:
        return tuple(dims)
    movable = [dim for dim in dims if layout.shape[dim] != 1]
    moved = dict(zip(movable, sorted(movable, key=lambda dim: -layout.strides[dim])))
    return tuple(moved.get(dim, dim) for dim in dims)


def permuted_layout(whole: Layout, order: tuple[int, ...]) -> Layout:
    """Return the layout of a tensor whose storage, `whole`, holds its dimensions in `order`."""
    if order == tuple(range(len(order))):
        return whole
    if order not in whole.views:
        whole.views[order] = whole.stepped((PERMUTE, ir.inverse_order(order), ()))
    layout: Layout = whole.views[order]
    return layout


def strided(root: TensorType, shape: Sequence[int], strides: Sequence[int]) -> Layout:
    """Return any view of storage, whose one start is its offset. The caller checks that it fits."""
    whole, key = dense(root), (STRIDED, tuple(shape), tuple(strides))
    if key not in whole.views:
        flat = whole.stepped((RESHAPE, (), (whole.numel,)))
        assert flat is not None
        remember_view(whole, key, flat.stepped((STRIDED, tuple(strides), tuple(shape))))
    layout: Layout = whole.views[key]
    return layout


_views: collections.deque[tuple[Layout, Hashable]] = collections.deque()


def remember_view(parent: Layout, key: Hashable, value: Any) -> None:
    """One limit holds for all layouts: a view leads to another type's views, and so on without end."""
    parent.views[key] = value
    _views.append((parent, key))
    if len(_views) > CACHED_VIEWS:
        owner, oldest = _views.popleft()
        owner.views.pop(oldest, None)
