"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.packing import uninterrupted
from braze.core.recording.saving import Saves
from braze.core.recording.writes import assign
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Shape, Value, dtypes
from braze.ir.primitives.markers import store
from braze.nn.functional.common import along, floating, inexact, take
from braze.ops.arithmetic import div
from braze.ops.values import reject_complex

NARROW_GROUP = 16


def _standardized(
    x: Value, dims: Sequence[int], eps: Operand, groups: int | None = None
) -> tuple[Value, Value, Value]:
    """Return `x` at mean 0 and variance 1, and the mean and variance that it had.

    They are over `dims`, and over each of the `groups` of channels.
    """

    def average(v: Value) -> Value:
        means = v.mean(dims, True)
        if groups is None:
            return means
        grouped = means.reshape((v.shape[0], groups, v.shape[1] // groups))
        return store(grouped.mean(2, True).expand(grouped.shape), True).reshape(means.shape)

    mean = average(x)
    centered = x - mean
    variance = average(centered * centered)
    scale = 1 / ir.sqrt(variance + eps)

    def rule(grad: Value, unit: Value, x: Value, scale: Value) -> list[Value | None]:
        return [(grad - average(grad) - unit * average(grad * unit)) * scale, None]

    return ir.with_gradient(centered * scale, [x, scale], rule), mean, variance


def _check_parameters(input: Value, shape: Shape, *parameters: Value | None) -> None:
    for parameter in parameters:
        if parameter is None:
            continue
        if parameter.shape != shape:
            raise RuntimeError(
                f"an input of shape {list(input.shape)} needs parameters of shape {list(shape)}, "
                f"not {list(parameter.shape)}"
            )
        if parameter.dtype not in (input.dtype, dtypes.computed_in(input.dtype)):
            raise RuntimeError(f"parameters of {parameter.dtype} do not fit an input of {input.dtype}")


def _affine(unit: Value, weight: Value | None, bias: Value | None, dtype: dtypes.dtype) -> Value:
    unit = unit if weight is None else unit * weight
    return (unit if bias is None else unit + bias).to(dtype)


def _channel_affine(unit: Value, weight: Value | None, bias: Value | None, dtype: dtypes.dtype) -> Value:
    weight, bias = (None if x is None else along(x, 1, unit.ndim) for x in (weight, bias))
    return _affine(unit, weight, bias, dtype)


def _trailing(input: Value, shape: Shape) -> tuple[int, ...]:
    if not isinstance(shape, (tuple, list)):
        raise TypeError(f"normalized_shape must be a tuple of integers, not {shape}")
    if not shape or input.shape[-len(shape) :] != tuple(shape):
        raise RuntimeError(
            f"an input of shape {list(input.shape)} does not end in normalized_shape {list(shape)}"
        )
    return tuple(range(input.ndim - len(shape), input.ndim))


@composite(autocast="float32 on cuda", saves=Saves.INPUTS | Saves.NO_RESULTS)
def layer_norm(
    input: Value, normalized_shape: Shape, weight: Value | None = None, bias: Value | None = None,
    eps: Operand = 1e-5,
) -> Value:  # fmt: skip
    """Standardize over the last dimensions, then scale and shift."""
    dims = _trailing(input, normalized_shape)
    _check_parameters(input, tuple(normalized_shape), weight, bias)
    return _affine(_standardized(floating(input), dims, eps)[0], weight, bias, input.dtype)


@composite(keeps_layout=result_strides.channels_last, saves=Saves.NO_RESULTS)
def rms_norm(
    input: Value, normalized_shape: Shape, weight: Value | None = None, eps: Operand | None = None
) -> Value:
    """Divide by the root mean square over the last dimensions, then scale."""

    def rule(grad: Value, unit: Value, x: Value, scale: Value) -> list[Value | None]:
        return [(grad - unit * (grad * unit).mean(dims, True)) * scale, None]

    dims, x = _trailing(input, normalized_shape), inexact(input)
    if weight is not None and weight.shape != tuple(normalized_shape):
        raise RuntimeError(f"the weight's shape {list(weight.shape)} is not {list(normalized_shape)}")
    eps = float(np.finfo(x.dtype.numpy).eps) if eps is None else eps
    scale = 1 / ir.sqrt((x * x).mean(dims, True) + eps)
    return _affine(ir.with_gradient(x * scale, [x, scale], rule), weight, None, input.dtype)


@composite(keeps_layout=result_strides.channels_last, autocast="float32 on cuda", saves=Saves.NO_RESULTS)
def group_norm(
    input: Value, num_groups: int, weight: Value | None = None, bias: Value | None = None, eps: Operand = 1e-5
) -> Value:
    """Standardize each sample's groups of channels, then scale and shift."""
    if input.ndim < 2 or num_groups <= 0 or input.shape[1] % num_groups != 0:
        raise RuntimeError(f"the channels of shape {list(input.shape)} do not split into {num_groups} groups")
    _check_parameters(input, input.shape[1:2], weight, bias)
    if input.ndim > 3 and input.shape[1] < NARROW_GROUP * num_groups:
        # After a convolution the channels lie last, where a narrow group would leave most of a vector empty.
        unit = _standardized(floating(input), range(2, input.ndim), eps, num_groups)[0]
        return _channel_affine(unit, weight, bias, input.dtype)
    shape = (input.shape[0], num_groups, input.shape[1] // num_groups, *input.shape[2:])
    unit = _standardized(floating(input).reshape(shape), range(2, len(shape)), eps)[0]
    return _channel_affine(unit.reshape(input.shape), weight, bias, input.dtype)


def _by_running_statistics(
    input: Value, mean: Value, variance: Value, weight: Value | None, bias: Value | None, eps: Operand
) -> Value:
    _check_parameters(input, input.shape[1:2], mean, variance, weight, bias)
    mean, variance = (ir.detach(along(x.widened(), 1, input.ndim)) for x in (mean, variance))
    return _channel_affine(
        (floating(input) - mean) * (1 / ir.sqrt(variance + eps)), weight, bias, input.dtype
    )


def _by_own_statistics(
    input: Value, running_mean: Value | None, running_var: Value | None, weight: Value | None,
    bias: Value | None, momentum: Operand, eps: Operand, per_instance: bool,
) -> tuple[Value | None, ...]:  # fmt: skip
    """Return the result and the next running mean and variance."""
    _check_parameters(input, input.shape[1:2], running_mean, running_var, weight, bias)
    dims = [*([] if per_instance else [0]), *range(2, input.ndim)]
    count = ir.product(input.shape[dim] for dim in dims)
    if count == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {list(input.shape)}"
        )
    unit, mean, variance = _standardized(floating(input), dims, eps)

    def moved(running: Value | None, seen: Value) -> Value | None:
        if running is None:
            return None
        if input.numel() == 0:
            return ir.detach(running)
        seen = seen.mean(0).reshape(running.shape)
        return ir.detach((running.widened() * (1 - momentum) + seen * momentum).to(running.dtype))

    result = _channel_affine(unit, weight, bias, input.dtype)
    return result, moved(running_mean, mean), moved(running_var, variance * count / (count - 1))


# By whether the statistics are the input's own, and whether they are per instance.
_NORMS = {
    (own, per_instance): composite(
        name="batch_norm",
        keeps_layout=not per_instance and result_strides.channels_last,
        saves=Saves.NO_RESULTS,
    )(_by_own_statistics if own else _by_running_statistics)
    for own in (False, True)
    for per_instance in (False, True)
}


def _channel_norm(
    input: Tensor, mean: Tensor | None, variance: Tensor | None, weight: Tensor | None, bias: Tensor | None,
    training: bool, momentum: float, eps: float, per_instance: bool,
) -> Any:  # fmt: skip
    if (mean is None) != (variance is None):
        raise ValueError("running_mean and running_var must both be given, or neither")
    if input.shape == (0,):
        return input.clone()
    if input.ndim < 2:
        raise IndexError(f"batch_norm: an input of shape {list(input.shape)} has no channels")
    if not training:
        if mean is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        return _NORMS[False, per_instance](input, mean, variance, weight, bias, eps)
    return uninterrupted(_train, input, mean, variance, weight, bias, momentum, eps, per_instance)


def _train(
    input: Tensor, mean: Tensor | None, variance: Tensor | None, weight: Tensor | None, bias: Tensor | None,
    momentum: float, eps: float, per_instance: bool,
) -> Any:  # fmt: skip
    result, new_mean, new_variance = _NORMS[True, per_instance](
        input, mean, variance, weight, bias, momentum, eps, per_instance
    )
    if mean is not None and variance is not None:
        # Through `.data`, since PyTorch does not count these writes against saved tensors.
        assign(mean.data, new_mean, "batch_norm", fresh=True)
        assign(variance.data, new_variance, "batch_norm", fresh=True)
    return result


def batch_norm(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Standardize each channel by the batch's statistics or the running ones, then scale and shift."""
    if eps <= 0 and (training or eps < 0):
        raise ValueError(f"batch_norm eps must be {'positive' if training else 'non-negative'}, not {eps}")
    return _channel_norm(input, running_mean, running_var, weight, bias, training, momentum, eps, False)


def instance_norm(
    input: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None,
    weight: Tensor | None = None, bias: Tensor | None = None, use_input_stats: bool = True,
    momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Standardize each channel of each sample, then scale and shift."""
    return _channel_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps, True)


@composite
def local_response_norm(
    input: Value, size: int, alpha: Operand = 1e-4, beta: Operand = 0.75, k: Operand = 1.0
) -> Value:
    """Damp each element by the squares in neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"expected 3 dimensions or more, not shape {list(input.shape)}")
    if input.numel() == 0:
        return input
    reject_complex(input)
    x = input.widened()
    squares = ir.pad(x * x, [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * (x.ndim - 2)])
    channel, offset = ir.coordinates((x.shape[1], size))
    result = x / ir.pow(take(squares, 1, channel + offset).mean(2) * alpha + k, beta)
    return result.to(input.dtype if input.dtype.is_floating_point else None)


def normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Scale vectors along a dimension to a p-norm of 1."""
    return div(input, input.norm(p, dim, keepdim=True).clamp_min(eps), out=out)
