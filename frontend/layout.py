"""How a tensor sees its storage: PyTorch's sizes and strides, and the chain of views that gave them.

The chain, rather than the strides, goes into the IR, so that sizes can be symbols and views fuse.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from braze import ir
from braze.ir import Index, Value, dtypes
from braze.ir.primitives.sources import parameter
from braze.runtime.lazy import TensorType, tensor_type
from braze.size import Size

# A view kind, its fixed options, and its sizes, which may become symbols.
Step: TypeAlias = tuple["ViewKind", tuple[Any, ...], tuple[Any, ...]]
Strides: TypeAlias = tuple[int, ...]

MAXIMUM_RANK = 64
MAXIMUM_BYTES = 1 << 62
CACHED_VIEWS = 16384
LONGEST_CHAIN = 12


class ViewKind:
    """One kind of view. If it `takes_start`, a run-time number places it."""

    takes_start = False

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        raise NotImplementedError

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        """Return `old` with what `read` sees replaced by `new`."""
        raise NotImplementedError

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides | None:
        """Return the view's strides, or None if no strides describe it."""
        raise NotImplementedError


class Reshape(ViewKind):
    """Sizes: the shape. An option, if given, names a dimension of size 1 that is being inserted."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return x.reshape(sizes)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return new.reshape(old.shape)

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides | None:
        if options:
            (dim,) = options
            inserted = parent.shape[dim] * parent.strides[dim] if dim < len(parent.shape) else 1
            return (*parent.strides[:dim], inserted, *parent.strides[dim:])
        if parent.numel <= 1:
            return contiguous_strides(shape)
        # Each run of dimensions that is contiguous in itself can be cut anew, but not across its ends.
        runs: list[list[int]] = []
        for extent, stride in zip(parent.shape, parent.strides):
            if runs and runs[-1][1] == extent * stride:
                runs[-1] = [runs[-1][0] * extent, stride]
            elif extent != 1:
                runs.append([extent, stride])
        result: list[int] = []
        remaining, stride = runs.pop()
        for extent in reversed(shape):
            if remaining == 1 and extent != 1:
                remaining, stride = runs.pop()
            if remaining % extent:
                return None
            result.append(stride)
            remaining, stride = remaining // extent, stride * extent
        return tuple(reversed(result))


class Permute(ViewKind):
    """Options: the order."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return x.permute(options)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return new.permute(ir.inverse_order([dim % new.ndim for dim in options]))

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        return tuple(parent.strides[dim] for dim in options)


class Expand(ViewKind):
    """Sizes: the shape, where -1 keeps a size."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        old = (-1,) * (len(sizes) - x.ndim) + x.shape
        shape = [kept if size == -1 else size for kept, size in zip(old, sizes)]
        if len(sizes) < x.ndim or any(size < 0 for size in shape):
            raise RuntimeError(f"cannot expand shape {x.shape} to {tuple(sizes)}")
        return x.expand(shape)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        for dim, extent in enumerate((1,) * (new.ndim - old.ndim) + old.shape):
            new = new.narrow(dim, 0, extent)
        return new.reshape(old.shape)

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        extra = len(shape) - len(parent.shape)
        kept = zip(parent.shape, parent.strides, shape[extra:])
        return (0,) * extra + tuple(stride if old == new else 0 for old, stride, new in kept)


class Narrow(ViewKind):
    """Options: the dimension and step. Sizes: the length; with none, one element and no dimension."""

    takes_start = True

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        dim, step = options
        return x.narrow(dim, start, sizes[0], step) if sizes else x.select(dim, start)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        dim, step = options
        return ir.update(old, new if sizes else new.unsqueeze(dim), dim, start, step)

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        dim, step = options
        own = (parent.strides[dim] * step,) if len(shape) == len(parent.shape) else ()
        return parent.strides[:dim] + own + parent.strides[dim + 1 :]


class Bitcast(ViewKind):
    """Options: a dtype of the same width."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.detach(ir.bitcast(x, options[0]))

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.bitcast(new, old.dtype)

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        return parent.strides


class Indexed(ViewKind):
    """A view given by the coordinates that it reads."""

    def coordinates(self, x: Value, start: Any, options: Any, sizes: Any) -> list[Value]:
        raise NotImplementedError

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.gather(x, self.coordinates(x, start, options, sizes))

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.scatter(old, new, self.coordinates(old, start, options, sizes))


class Diagonal(Indexed):
    """Options: two dimensions, whose main diagonal becomes the last dimension."""

    def coordinates(self, x: Value, start: Any, options: Any, sizes: Any) -> list[Value]:
        others = [extent for dim, extent in enumerate(x.shape) if dim not in options]
        *rest, along = ir.coordinates([*others, min(x.shape[dim] for dim in options)])
        return [along if dim in options else rest.pop(0) for dim in range(x.ndim)]

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        others = [stride for dim, stride in enumerate(parent.strides) if dim not in options]
        return (*others, sum(parent.strides[dim] for dim in options))


class Unfold(Indexed):
    """Options: the dimension, the window's size, and the step between windows."""

    def coordinates(self, x: Value, start: Any, options: Any, sizes: Any) -> list[Value]:
        dim, size, step = options
        count = (x.shape[dim] - size) // step + 1
        *at, within = ir.coordinates([*x.shape[:dim], count, *x.shape[dim + 1 :], size])
        at[dim] = at[dim] * step + within
        return at

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        dim, _, step = options
        old = parent.strides
        return (*old[:dim], old[dim] * step, *old[dim + 1 :], old[dim])


class Strided(Indexed):
    """Any view of flat storage. Options: the strides. Sizes: the shape. The start is the offset."""

    takes_start = True

    def coordinates(self, x: Value, start: Any, options: Any, sizes: Any) -> list[Value]:
        offset = ir.full(sizes, start, dtypes.int64)
        for coordinate, stride in zip(ir.coordinates(sizes), options):
            offset = offset + coordinate * stride
        return [offset]

    def strides(self, parent: Layout, shape: Size, options: Any) -> Strides:
        return tuple(options)


RESHAPE, PERMUTE, EXPAND, NARROW, BITCAST = Reshape(), Permute(), Expand(), Narrow(), Bitcast()
DIAGONAL, UNFOLD, STRIDED = Diagonal(), Unfold(), Strided()


def contiguous_strides(shape: Sequence[int]) -> Strides:
    strides = [1] * len(shape)
    for dim in range(len(shape) - 2, -1, -1):
        strides[dim] = strides[dim + 1] * max(shape[dim + 1], 1)
    return tuple(strides)


class Layout:
    """A view of storage of type `root`. Equal layouts are nearly always one object, and key caches."""

    def __init__(
        self, root: TensorType, type: TensorType, strides: Strides, parent: Layout | None, step: Step | None
    ) -> None:
        self.root = root
        self.type = type
        self.shape = Size(type.shape)
        self.dtype = type.dtype
        self.device = type.device
        self.strides = strides
        self.numel = math.prod(type.shape)
        self.parent = parent
        self.steps: tuple[Step, ...] = ()
        self.start_strides: Strides = ()  # The storage offset is the sum of each start times its stride.
        if parent is not None and step is not None:
            kind, options, _ = step
            self.steps = (*parent.steps, step)
            own = (parent.strides[options[0]] if kind is NARROW else 1,)
            self.start_strides = parent.start_strides + (own if kind.takes_start else ())
        self.family = tuple((kind, options, len(sizes)) for kind, options, sizes in self.steps)
        self.sizes = tuple(size for step in self.steps for size in step[2])
        significant = [(extent, stride) for extent, stride in zip(self.shape, strides) if extent != 1]
        wanted = contiguous_strides([extent for extent, _ in significant])
        self.contiguous = self.numel == 0 or tuple(stride for _, stride in significant) == wanted
        self.overlaps = self.numel > 0 and any(stride == 0 for _, stride in significant)
        self.views: dict[Hashable, Any] = {}

    def stepped(self, step: Step) -> Layout | None:
        """Return the layout after one more view, or None if it would need a copy."""
        kind, options, sizes = step
        result = kind.read(parameter(self.shape, self.dtype), 0, options, sizes)
        type = checked_type(result.shape, result.dtype, self.device)
        strides = kind.strides(self, Size(type.shape), options)
        return None if strides is None else Layout(self.root, type, strides, self, step)

    def ancestors(self) -> Iterator[Layout]:
        layout: Layout | None = self
        while layout is not None:
            yield layout
            layout = layout.parent

    def offset(self, starts: Sequence[int]) -> int:
        return sum(start * stride for start, stride in zip(starts, self.start_strides))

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
    olds = [root]
    for kind, arguments in steps:
        olds.append(kind.read(olds[-1], *arguments))
    seen = olds.pop()
    new = new.to(seen.dtype).expand(seen.shape)
    for kind, arguments in reversed(steps):
        new = kind.write(olds.pop(), new, *arguments)
    return new


def checked_type(shape: Sequence[Index], dtype: dtypes.dtype, device: str) -> TensorType:
    extents = tuple(map(int, shape))
    if min(extents, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(extents)}")
    if len(extents) > MAXIMUM_RANK:
        raise RuntimeError(f"a tensor may have at most {MAXIMUM_RANK} dimensions, not {len(extents)}")
    if math.prod(extent or 1 for extent in extents) * dtype.itemsize > MAXIMUM_BYTES:
        raise RuntimeError(f"Storage size calculation overflowed with sizes={list(extents)}")
    return tensor_type(extents, dtype, device)


def dense(type: TensorType) -> Layout:
    """Return the layout of a tensor that is the whole of its storage."""
    if type.layout is None:
        type.layout = Layout(type, type, contiguous_strides(type.shape), None, None)
    layout: Layout = type.layout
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
