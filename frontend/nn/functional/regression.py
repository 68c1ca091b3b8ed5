"""Losses that compare predicted numbers with a target."""

from __future__ import annotations

import math
import warnings

from braze import ir
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.nn.functional.common import at_least, floating
from braze.nn.functional.reduction import Flag, chosen_reduction, loss, reduced


def _difference(input: Value, target: Value) -> tuple[Value, dtypes.dtype]:
    dtype = ir.result_type(input, target)
    return floating(input.to(dtype)) - target.to(dtype).widened(), dtype


def _warn_of_broadcast(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        message = f"the target's size {list(target.shape)} differs from the input's {list(input.shape)}"
        warnings.warn(f"{message}, so they are broadcast, which is rarely intended", stacklevel=3)


def _weighted(losses: Value, weight: Value | None, reduction: str, dtype: dtypes.dtype) -> Value:
    if weight is None:
        return reduced(losses, reduction, dtype)
    if weight.shape != losses.shape:
        raise ValueError(f"the weight's shape {weight.shape} differs from the input's {losses.shape}")
    if reduction == "mean":
        return ((losses * weight).sum() / weight.widened().sum()).to(dtype)
    return reduced(losses * weight, reduction, dtype)


@loss(saves=Saves.INPUTS)
def _mse_loss(input: Value, target: Value, reduction: str, weight: Value | None) -> Value:
    error, dtype = _difference(input, target)
    squares = ir.with_gradient(error * error, [error], lambda grad, out, error: [2 * grad * error])
    return _weighted(squares, weight, reduction, dtype)


def mse_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Penalize errors by their square."""
    _warn_of_broadcast(input, target)
    return _mse_loss(input, target, chosen_reduction(size_average, reduce, reduction), weight)


@loss(saves=Saves.COPIES)
def _l1_loss(input: Value, target: Value, reduction: str, weight: Value | None) -> Value:
    dtype = ir.result_type(input, target)
    return _weighted(ir.abs(input.widened() - target.widened()), weight, reduction, dtype.to_real())


def l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Penalize errors by their magnitude."""
    _warn_of_broadcast(input, target)
    return _l1_loss(input, target, chosen_reduction(size_average, reduce, reduction), weight)


@loss(saves=Saves.INPUTS)
def _huber_loss(
    input: Value, target: Value, reduction: str, delta: Operand, divisor: Operand, weight: Value | None
) -> Value:
    error, dtype = _difference(input, target)
    distance = ir.abs(error)
    losses = (
        ir.where(distance < delta, 0.5 * error * error, (distance - ir.mul(0.5, delta)) * delta) / divisor
    )
    return reduced(losses if weight is None else losses * weight.expand(losses.shape), reduction, dtype)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Penalize errors by their square up to `delta`, and linearly beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, not {delta}")
    _warn_of_broadcast(input, target)
    return _huber_loss(input, target, reduction, delta, 1.0, weight)


def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:  # fmt: skip
    """Penalize errors by their magnitude, rounded off within `beta` of zero."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    _warn_of_broadcast(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return (
        _huber_loss(input, target, reduction, beta, beta, None)
        if beta
        else _l1_loss(input, target, reduction, None)
    )


@loss
def _poisson_nll_loss(
    input: Value, target: Value, log_input: bool, full: bool, eps: Operand, reduction: str
) -> Value:
    x, y = input.widened(), target.widened()
    losses = ir.exp(x) - y * x if log_input else x - y * ir.log(x + eps)
    if full:
        losses = losses + ir.where(y <= 1, 0, y * ir.log(y) - y + 0.5 * ir.log(2 * math.pi * y))
    return reduced(losses, reduction, ir.result_type(input, target, 1.0))


def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Flag = None,
    eps: float = 1e-8, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Score counts under Poisson distributions of these rates."""
    return _poisson_nll_loss(
        input, target, log_input, full, eps, chosen_reduction(size_average, reduce, reduction)
    )


@loss(saves=Saves.COPIES)
def gaussian_nll_loss(
    input: Value,
    target: Value,
    var: Operand,
    full: bool = False,
    eps: Operand = 1e-6,
    reduction: str = "mean",
) -> Value:
    """Score targets under normal distributions of these means and variances."""
    error, dtype = _difference(input, target)
    variance = ir.as_value(var)
    variance = ir.full_like(error, variance) if variance.weak else variance.widened()
    if variance.shape != input.shape and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    if variance.ndim != input.ndim or any(
        own not in (1, whole) for own, whole in zip(variance.shape, input.shape)
    ):
        raise ValueError(f"var of shape {variance.shape} does not fit an input of shape {input.shape}")
    variance = ir.check(variance, variance < 0, ir.Complaint(ValueError, "var has negative entries"))
    # The floor is for stability alone, so the gradient passes through it.
    variance = ir.with_gradient(at_least(variance, eps), [variance], lambda grad, out, variance: [grad])
    losses = 0.5 * (ir.log(variance) + error * error / variance)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction, dtype)
