"""The kinds of view: how each reads a value, writes through it, and what it does to strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from braze import ir
from braze.ir import Value, dtypes

if TYPE_CHECKING:
    from braze.core.tensor.layout import Layout

# A view kind, its fixed options, and its sizes, which may become symbols.
Step: TypeAlias = tuple["ViewKind", tuple[Any, ...], tuple[Any, ...]]
Strides: TypeAlias = tuple[int, ...]

PLAIN_RANK = 16


class ViewKind:
    """One kind of view. If it `takes_start`, a run-time number places it."""

    takes_start = False
    is_partial = False  # Whether it may leave elements out.

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        raise NotImplementedError

    def plain_shape(self, parent: Layout, options: Any, sizes: Any) -> tuple[int, ...] | None:
        """Return the shape that `read` gives, if it is plain to see that it raises no error."""
        return None

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        """Return `old` with what `read` sees replaced by `new`."""
        raise NotImplementedError

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides | None:
        """Return the view's strides, or None if no strides describe it."""
        raise NotImplementedError


class Reshape(ViewKind):
    """Sizes: the shape. An option, if given, names a dimension of size 1 that is being inserted."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return x.reshape(sizes)

    def plain_shape(self, parent: Layout, options: Any, sizes: Any) -> tuple[int, ...] | None:
        count, shape = math.prod(sizes), tuple(sizes)
        if count < 0 and shape.count(-1) == 1 and not parent.numel % count:
            shape = tuple([parent.numel // -count if size == -1 else size for size in shape])
            count = parent.numel
        return shape if count == parent.numel and 0 < len(shape) <= PLAIN_RANK and min(shape) > 0 else None

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return new.reshape(old.shape)

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides | None:
        if options:
            (dim,) = options
            inserted = parent.type.shape[dim] * parent.strides[dim] if dim < len(parent.shape) else 1
            return (*parent.strides[:dim], inserted, *parent.strides[dim:])
        if parent.numel <= 1 or not parent.steps:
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

    def plain_shape(self, parent: Layout, options: Any, sizes: Any) -> tuple[int, ...] | None:
        shape = parent.type.shape
        return tuple([shape[dim] for dim in options]) if sorted(options) == [*range(len(shape))] else None

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return new.permute(ir.inverse_order([dim % new.ndim for dim in options]))

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        return tuple([parent.strides[dim] for dim in options])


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

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        extra = len(shape) - len(parent.shape)
        kept = zip(parent.shape, parent.strides, shape[extra:])
        return (0,) * extra + tuple(stride if old == new else 0 for old, stride, new in kept)


class Narrow(ViewKind):
    """Options: the dimension and step. Sizes: the length; with none, one element and no dimension."""

    takes_start = is_partial = True

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        dim, step = options
        return x.narrow(dim, start, sizes[0], step) if sizes else x.select(dim, start)

    def plain_shape(self, parent: Layout, options: Any, sizes: Any) -> tuple[int, ...] | None:
        shape, dim = parent.type.shape, options[0]
        return (*shape[:dim], *sizes, *shape[dim + 1 :])

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        dim, step = options
        return ir.update(old, new if sizes else new.unsqueeze(dim), dim, start, step)

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        dim, step = options
        own = (parent.strides[dim] * step,) if len(shape) == len(parent.shape) else ()
        return parent.strides[:dim] + own + parent.strides[dim + 1 :]


class Bitcast(ViewKind):
    """Options: a dtype of the same width."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.detach(ir.bitcast(x, options[0]))

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.bitcast(new, old.dtype)

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        return parent.strides


class AsReal(ViewKind):
    """A complex number's parts, along a new last dimension."""

    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.as_real(x)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.as_complex(new)

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        return (*[2 * stride for stride in parent.strides], 1)


class AsComplex(ViewKind):
    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.as_complex(x)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.as_real(new)

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides | None:
        *outer, last = parent.strides
        paired = last == 1 and not any(stride % 2 for size, stride in zip(shape, outer) if size != 1)
        return tuple([stride // 2 for stride in outer]) if paired else None


class Conjugate(ViewKind):
    def read(self, x: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.conj(x)

    def write(self, old: Value, new: Value, start: Any, options: Any, sizes: Any) -> Value:
        return ir.conj(new)

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        return parent.strides


class Indexed(ViewKind):
    """A view given by the coordinates that it reads."""

    is_partial = True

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

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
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

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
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

    def strides(self, parent: Layout, shape: Strides, options: Any) -> Strides:
        return tuple(options)


RESHAPE, PERMUTE, EXPAND, NARROW, BITCAST = Reshape(), Permute(), Expand(), Narrow(), Bitcast()
DIAGONAL, UNFOLD, STRIDED = Diagonal(), Unfold(), Strided()
AS_REAL, AS_COMPLEX, CONJUGATE = AsReal(), AsComplex(), Conjugate()


def contiguous_strides(shape: Sequence[int]) -> Strides:
    strides = [1] * len(shape)
    for dim in range(len(shape) - 2, -1, -1):
        strides[dim] = strides[dim + 1] * max(shape[dim + 1], 1)
    return tuple(strides)
