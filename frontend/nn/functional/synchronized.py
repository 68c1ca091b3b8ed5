"""Batch normalisation by the statistics of several ranks, with one collective in each pass."""

from __future__ import annotations

from typing import Any

from braze import distributed, ir
from braze.autograd.function import Function, once_differentiable
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.saving import Saves
from braze.core.recording.writes import assign
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.nn.functional.common import along, floating
from braze.nn.functional.normalization import _channel_affine, _check_parameters


class _Gathered(Function):
    """The ranks' tensors, stacked. Each rank's loss depends on them all, so their gradients add up."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, group: Any) -> Tensor:
        ctx.group = group
        everyone = own.new_empty((distributed.get_world_size(group), *own.shape))
        distributed.all_gather_single(everyone, own, group)
        return everyone

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        distributed.all_reduce(total := gradient.clone(), group=ctx.group)
        return total[distributed.get_rank(ctx.group)], None


@composite
def _moments(input: Value) -> Value:
    """Return three rows: each channel's count, mean and sum of squared deviations. The batch may be empty."""
    x, dims = floating(input), [0, *range(2, input.ndim)]
    count = ir.full(x.shape[1:2], 1, x.dtype) * ir.product(x.shape[dim] for dim in dims)
    mean = x.sum(dims) / ir.maximum(count, 1)
    centered = x - along(mean, 1, x.ndim)
    return ir.concat([row.unsqueeze(0) for row in (count, mean, (centered * centered).sum(dims))], 0)


@composite(name="batch_norm", keeps_layout=result_strides.channels_last, saves=Saves.NO_RESULTS)
def _by_moments(
    input: Value, moments: Value, running_mean: Value | None, running_var: Value | None, weight: Value | None,
    bias: Value | None, momentum: Operand, eps: Operand,
) -> tuple[Value | None, ...]:  # fmt: skip
    """Return the result and the next running mean and variance."""
    _check_parameters(input, input.shape[1:2], running_mean, running_var, weight, bias)
    counts, means, squares = (moments.narrow(1, row, 1) for row in range(3))
    count = ir.detach(counts).sum((0, 1))
    mean = (means * ir.detach(counts)).sum((0, 1)) / ir.maximum(count, 1)
    total = (squares + ir.detach(counts) * (means - mean) * (means - mean)).sum((0, 1))
    scale = 1 / ir.sqrt(total / ir.maximum(count, 1) + eps)

    def moved(running: Value | None, seen: Value) -> Value | None:
        if running is None:
            return None
        mixed = (running.widened() * (1 - momentum) + seen * momentum).to(running.dtype)
        return ir.detach(ir.where(count > 0, mixed, running))

    unit = (floating(input) - along(mean, 1, input.ndim)) * along(scale, 1, input.ndim)
    result = _channel_affine(unit, weight, bias, input.dtype)
    return result, moved(running_mean, mean), moved(running_var, total / (count - 1))


def batch_norm_over_ranks(
    group: Any, input: Tensor, mean: Tensor | None, variance: Tensor | None, weight: Tensor | None,
    bias: Tensor | None, training: bool, momentum: float, eps: float,
) -> Any:  # fmt: skip
    """Do what `batch_norm` does in training, as if the ranks' batches were one."""
    moments = _Gathered.apply(_moments(input), group)
    result, *moved = _by_moments(input, moments, mean, variance, weight, bias, momentum, eps)
    for running, new in zip((mean, variance), moved):
        if running is not None:
            assign(running.data, new, "batch_norm", fresh=True)
    return result
