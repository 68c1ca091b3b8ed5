"""Convolutions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.registry import described
from braze.core.recording.saving import Saves
from braze.core.tensor.layout import Layout
from braze.ir import Value, Windows
from braze.nn.functional.common import along, check_rank, per_dimension, same_dtype
from braze.nn.functional.windows import sliding


def _batched(
    input: Value, weight: Value, bias: Value | None, groups: int, rank: int, transposed: bool
) -> Value:
    """Check the operands, and return the input with a batch dimension."""
    check_rank(input, (rank + 1, rank + 2))
    same_dtype(input, weight, bias)
    if weight.ndim != rank + 2 or groups <= 0 or weight.shape[0] % groups != 0:
        raise RuntimeError(f"shape {list(weight.shape)} is no weight of {groups} groups in {rank} dimensions")
    outputs, inputs = weight.shape[0], weight.shape[1] * groups
    outputs, inputs = (inputs, outputs) if transposed else (outputs, inputs)
    if input.shape[-rank - 1] != inputs:
        raise RuntimeError(
            f"a weight of shape {list(weight.shape)} in {groups} groups needs {inputs} input channels, "
            f"but the input has shape {list(input.shape)}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"expected a bias of shape [{outputs}], not {list(bias.shape)}")
    return input if input.ndim == rank + 2 else input.unsqueeze(0)


def _finished(result: Value, input: Value, bias: Value | None) -> Value:
    result = (result if bias is None else result + along(bias, 1, result.ndim)).to(input.dtype)
    return result if result.ndim == input.ndim else result.squeeze(0)


def _convolution_saves(layouts: Sequence[Layout], position: int) -> Saves:
    """PyTorch may save a padded copy of the image."""
    return Saves.INPUTS if position == 1 else Saves.UNSTATED


def _convolution(rank: int) -> Callable[..., Any]:
    @composite(
        name=f"conv{rank}d",
        keeps_layout=rank == 2 and result_strides.convolved,
        autocast="low",
        saves=_convolution_saves,
    )
    @described(f"Slide filters over a batch of {rank}-D signals.")
    def convolution(
        input: Value, weight: Value, bias: Value | None = None, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1,
    ) -> Value:  # fmt: skip
        image, kernel = _batched(input, weight, bias, groups, rank, False), weight.shape[2:]
        stride, dilation = per_dimension(stride, rank, "stride"), per_dimension(dilation, rank, "dilation")
        if padding == "same" and set(stride) == {1}:
            totals = [(extent - 1) * gap for extent, gap in zip(kernel, dilation)]
            before, after = tuple(x // 2 for x in totals), tuple(x - x // 2 for x in totals)
        elif isinstance(padding, str) and padding != "valid":
            raise RuntimeError(f"padding {padding!r} is not supported with stride {stride}")
        else:
            before = after = per_dimension(0 if padding == "valid" else padding, rank, "padding")
        windows = sliding(image.shape[2:], kernel, stride, dilation, before, after)
        return _finished(ir.convolve(image, weight, windows, groups), input, bias)

    return convolution


def _transposed_convolution(rank: int) -> Callable[..., Any]:
    @composite(
        name=f"conv_transpose{rank}d",
        keeps_layout=rank == 2 and result_strides.convolved,
        autocast="low",
        saves=_convolution_saves,
    )
    @described(f"Spread each element through filters, as the gradient of `conv{rank}d` does.")
    def transposed_convolution(
        input: Value, weight: Value, bias: Value | None = None, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
    ) -> Value:  # fmt: skip
        response, kernel = _batched(input, weight, bias, groups, rank, True), weight.shape[2:]
        stride, dilation = per_dimension(stride, rank, "stride"), per_dimension(dilation, rank, "dilation")
        padding, extra = (
            per_dimension(padding, rank, "padding"),
            per_dimension(output_padding, rank, "output_padding"),
        )
        if min(*stride, *dilation) <= 0 or min(*padding, *extra) < 0:
            raise RuntimeError(f"invalid stride {stride}, dilation {dilation}, padding {padding} or {extra}")
        if any(more >= max(step, gap) for more, step, gap in zip(extra, stride, dilation)):
            raise RuntimeError(
                f"output_padding {extra} must be smaller than stride {stride} or dilation {dilation}"
            )
        counts = response.shape[2:]
        sizes = tuple(
            (counts[d] - 1) * stride[d] - 2 * padding[d] + (kernel[d] - 1) * dilation[d] + extra[d] + 1
            for d in range(rank)
        )
        if any(size <= 0 for size in sizes):
            raise RuntimeError(f"the output size {sizes} for an input of size {counts} is too small")
        windows = Windows(sizes, kernel, stride, dilation, padding, counts)
        return _finished(ir.convolve_transposed(response, weight, windows, groups), input, bias)

    return transposed_convolution


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
