"""Fitting windows to an input, and `unfold` and `fold`, which show them."""

from __future__ import annotations

from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Shape, Value, Windows
from braze.nn.functional.common import check_rank, per_dimension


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
    """Turn each sliding patch of an image into a column."""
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
) -> Tensor:
    """Add columns of patches back into images."""
    return _fold(input, per_dimension(output_size, 2, "output_size"), kernel_size, dilation, padding, stride)
