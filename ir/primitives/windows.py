"""Sliding windows and their adjoint, on which convolution and pooling stand. Neither scatters."""

from __future__ import annotations

from dataclasses import dataclass

import braze.ir as ir
from braze.ir.symbolic import Index, Shape
from braze.ir.value import Value

LONG_STRIDE = 4


@dataclass(frozen=True)
class Windows:
    """Where windows lie over the last dimensions of an input of `sizes`.

    The first starts `before` elements ahead of the input, and there are `counts` along each dimension.
    """

    sizes: Shape
    kernel: Shape
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    before: Shape
    counts: Shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def kernel_dims(self) -> tuple[int, ...]:
        return tuple(range(-2 * self.rank, -self.rank))

    def span(self, dim: int) -> Index:
        return (self.kernel[dim] - 1) * self.dilation[dim] + 1

    def after(self, dim: int) -> Index:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.counts[dim] - 1) * self.stride[dim] + self.span(dim) - self.before[dim] - self.sizes[dim]

    def padded(self, x: Value, fill: float = 0) -> Value:
        """Return `x` extended so that the first window starts at its corner, and all lie within it."""
        widths = [(self.before[dim], max(self.after(dim), 0)) for dim in range(self.rank)]
        return ir.pad(x, [*[(0, 0)] * (x.ndim - self.rank), *widths], fill)

    def read(self, x: Value, fill: float = 0) -> Value:
        """Turn [..., *sizes] into [..., *kernel, *counts], reading `fill` outside the input."""
        lead, dims = x.ndim - self.rank, range(self.rank)
        at = ir.coordinates((*x.shape[:lead], *self.kernel, *self.counts))
        places = [at[lead + d] * self.dilation[d] + at[lead + self.rank + d] * self.stride[d] for d in dims]
        result = ir.gather(self.padded(x, fill), [*at[:lead], *places])
        if not x.dtype.is_inexact:
            return result
        return ir.with_gradient(result, [x], lambda grad, out, x: [self.add_up(grad)])

    def add_up(self, windows: Value) -> Value:
        """The adjoint of `read`: each element of the result sums the window entries that lie on it."""
        tiles = all(
            self.kernel[dim] == self.stride[dim] and self.dilation[dim] == 1 for dim in range(self.rank)
        )
        if tiles:
            return self._tiled(windows)
        return ir.with_gradient(self._overlapped(windows), [windows], lambda grad, out, _: [self.read(grad)])

    def _tiled(self, windows: Value) -> Value:
        lead, dims = windows.ndim - 2 * self.rank, range(self.rank)
        order = [lead + dim + shift for dim in dims for shift in (self.rank, 0)]
        covered = [self.counts[dim] * self.kernel[dim] for dim in dims]
        joined = windows.permute([*range(lead), *order]).reshape((*windows.shape[:lead], *covered))
        return ir.pad(joined, [*[(0, 0)] * lead, *[(-self.before[dim], -self.after(dim)) for dim in dims]])

    def _overlapped(self, windows: Value) -> Value:
        lead = windows.ndim - self.rank
        # With a long stride, visit only the taps that can lie on an element.
        sparse = [step >= LONG_STRIDE and gap == 1 for step, gap in zip(self.stride, self.dilation)]
        taps = [
            -(-extent // step) if own else extent
            for extent, step, own in zip(self.kernel, self.stride, sparse)
        ]
        at = ir.coordinates((*windows.shape[: lead - self.rank], *taps, *self.sizes))
        widths: list[tuple[Index, Index]] = [(0, 0)] * lead
        hit = None
        for dim, step in enumerate(self.stride):
            # Empty windows on either side keep every position in range and non-negative.
            spare = (self.span(dim) + step - 2) // step
            last = (self.sizes[dim] - 1 + self.before[dim]) // step
            widths.append((spare, max(last + 1 - self.counts[dim], 0)))
            tap, offset = at[lead - self.rank + dim], at[lead + dim] + (self.before[dim] + spare * step)
            if sparse[dim]:
                widths[lead - self.rank + dim] = (0, taps[dim] * step - self.kernel[dim])
                at[lead - self.rank + dim] = tap * step + ir.fmod(offset, step)
                at[lead + dim] = ir.quotient(offset, step) - tap
                continue
            offset = offset - tap * self.dilation[dim]
            at[lead + dim] = offset if step == 1 else ir.quotient(offset, step)
            if step != 1:
                exact = ir.eq(ir.fmod(offset, step), 0)
                hit = exact if hit is None else hit & exact
        entries = ir.gather(ir.pad(windows, widths), at)
        return (entries if hit is None else ir.where(hit, entries, 0)).sum(self.kernel_dims)
