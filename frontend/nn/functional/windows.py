"""Sliding windows and their adjoint, on which convolution and pooling stand. Neither scatters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from braze import ir
from braze.composite import composite
from braze.ir import Index, Shape, Value
from braze.nn.functional.common import check_rank, per_dimension
from braze.tensors import Tensor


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

    def read(self, x: Value, fill: float = 0) -> Value:
        """Turn [..., *sizes] into [..., *kernel, *counts], reading `fill` outside the input."""
        lead, dims = x.ndim - self.rank, range(self.rank)
        widths = [(self.before[dim], max(self.after(dim), 0)) for dim in dims]
        at = ir.coordinates((*x.shape[:lead], *self.kernel, *self.counts))
        places = [at[lead + d] * self.dilation[d] + at[lead + self.rank + d] * self.stride[d] for d in dims]
        result = ir.gather(ir.pad(x, [*[(0, 0)] * lead, *widths], fill), [*at[:lead], *places])
        if not x.dtype.is_floating_point:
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
        at = ir.coordinates((*windows.shape[:lead], *self.sizes))
        widths: list[tuple[Index, Index]] = [(0, 0)] * lead
        hit = None
        for dim, step in enumerate(self.stride):
            # Empty windows on either side keep every position in range and non-negative.
            spare = (self.span(dim) + step - 2) // step
            last = (self.sizes[dim] - 1 + self.before[dim]) // step
            widths.append((spare, max(last + 1 - self.counts[dim], 0)))
            offset = (
                at[lead + dim]
                + (self.before[dim] + spare * step)
                - at[lead - self.rank + dim] * self.dilation[dim]
            )
            at[lead + dim] = offset if step == 1 else ir.quotient(offset, step)
            if step != 1:
                exact = ir.eq(ir.fmod(offset, step), 0)
                hit = exact if hit is None else hit & exact
        entries = ir.gather(ir.pad(windows, widths), at)
        return (entries if hit is None else ir.where(hit, entries, 0)).sum(self.kernel_dims)


def sliding(
    sizes: Shape, kernel: Shape, stride: tuple[int, ...], dilation: tuple[int, ...], before: Shape,
    after: Shape | None = None, ceil_mode: bool = False,
) -> Windows:  # fmt: skip
    """Return the windows that fit in a padded input."""
    if min(*kernel, *stride, *dilation) <= 0 or min(before) < 0:
        raise RuntimeError(
            f"kernel size {kernel}, stride {stride} and dilation {dilation} must be positive, "
            f"and padding {before} must not be negative"
        )
    counts = []
    for size, extent, step, gap, low, high in zip(sizes, kernel, stride, dilation, before, after or before):
        room = size + low + high - (extent - 1) * gap - 1 + (step - 1 if ceil_mode else 0)
        if room < 0 or size == 0:
            raise RuntimeError(
                f"a kernel of size {kernel} does not fit in an input of size {sizes} padded by {before}"
            )
        count = room // step + 1
        counts.append(count - 1 if ceil_mode and (count - 1) * step >= size + low else count)
    return Windows(tuple(sizes), tuple(kernel), stride, dilation, tuple(before), tuple(counts))


def _planar(sizes: Shape, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Windows:
    named = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    kernel, stride, dilation, padding = (per_dimension(setting, 2, name) for name, setting in named.items())
    return sliding(sizes, kernel, stride, dilation, padding)


@composite
def unfold(input: Value, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Value:
    check_rank(input, (3, 4))
    windows = _planar(input.shape[-2:], kernel_size, dilation, padding, stride)
    rows = input.shape[-3] * ir.product(windows.kernel)
    return windows.read(input).reshape((*input.shape[:-3], rows, ir.product(windows.counts)))


@composite
def _fold(input: Value, sizes: Shape, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    check_rank(input, (2, 3))
    windows = _planar(sizes, kernel_size, dilation, padding, stride)
    area = ir.product(windows.kernel)
    if input.shape[-2] % area != 0 or input.shape[-1] != ir.product(windows.counts):
        raise RuntimeError(
            f"shape {list(input.shape)} does not hold {windows.counts} windows of size {windows.kernel}"
        )
    return windows.add_up(
        input.reshape((*input.shape[:-2], input.shape[-2] // area, *windows.kernel, *windows.counts))
    )


def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    return _fold(input, per_dimension(output_size, 2, "output_size"), kernel_size, dilation, padding, stride)
