"""Losses for regression and classification."""

from __future__ import annotations

import math
import warnings
from typing import Any

import braze
from braze import ir
from braze.composite import composite
from braze.ir import Operand, Value, dtypes
from braze.nn.functional.activation import logsigmoid
from braze.nn.functional.common import along, at_least, floating, same_dtype, take
from braze.tensors import Tensor

loss = composite(autocast="float32")
Flag = bool | None


def chosen_reduction(size_average: Flag, reduce: Flag, reduction: str) -> str:
    """Let the two older flags, if either is given, override `reduction`."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def reduced(losses: Value, reduction: str, dtype: dtypes.dtype) -> Value:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    if reduction == "mean":
        return floating(losses).mean().to(dtype)
    return (losses if reduction == "none" else losses.sum()).to(dtype)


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


@loss
def _mse_loss(input: Value, target: Value, reduction: str, weight: Value | None) -> Value:
    error, dtype = _difference(input, target)
    squares = ir.with_gradient(error * error, [error], lambda grad, out, error: [2 * grad * error])
    return _weighted(squares, weight, reduction, dtype)


def mse_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Any:  # fmt: skip
    _warn_of_broadcast(input, target)
    return _mse_loss(input, target, chosen_reduction(size_average, reduce, reduction), weight)


@loss
def _l1_loss(input: Value, target: Value, reduction: str, weight: Value | None) -> Value:
    dtype = ir.result_type(input, target)
    return _weighted(ir.abs(input.widened() - target.widened()), weight, reduction, dtype)


def l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Any:  # fmt: skip
    _warn_of_broadcast(input, target)
    return _l1_loss(input, target, chosen_reduction(size_average, reduce, reduction), weight)


@loss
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
) -> Any:
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, not {delta}")
    _warn_of_broadcast(input, target)
    return _huber_loss(input, target, reduction, delta, 1.0, weight)


def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    beta: float = 1.0,
) -> Any:  # fmt: skip
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    _warn_of_broadcast(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return (
        _huber_loss(input, target, reduction, beta, beta, None)
        if beta
        else _l1_loss(input, target, reduction, None)
    )


def _class_dim(input: Value, weight: Value | None) -> int:
    if input.ndim == 0:
        raise ValueError("the input needs a dimension of classes")
    dim = min(input.ndim - 1, 1)
    if weight is not None and weight.shape != (input.shape[dim],):
        raise RuntimeError(
            f"expected a weight for each of {input.shape[dim]} classes, not shape {weight.shape}"
        )
    same_dtype(input, weight)
    return dim


def _classes(input: Value, target: Value, dim: int, ignore_index: int) -> Value:
    """Return the checked targets, with a dimension of 1 where the input has its classes."""
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"expected class indices of type int64, not {target.dtype}")
    expected = input.shape[:dim] + input.shape[dim + 1 :]
    if target.shape != expected and not (input.ndim == 1 and target.shape == (1,)):
        error = ValueError if target.shape[:1] != expected[:1] else RuntimeError
        raise error(
            f"an input of shape {list(input.shape)} needs a target of {list(expected)}, "
            f"not {list(target.shape)}"
        )
    message = "Target {value} is out of bounds."
    index = ir.checked_index(target, input.shape[dim], IndexError, message, exempt=ignore_index)
    return index.reshape(expected).unsqueeze(dim)


def _is_class(x: Value, index: Value, dim: int) -> Value:
    return ir.eq(ir.iota(x.shape, dim), index)


def _over_targets(
    losses: Value, extra: Value | None, index: Value, target: Value, weight: Value | None, ignore_index: int,
    dim: int, reduction: str, dtype: dtypes.dtype,
) -> Value:  # fmt: skip
    """Weigh each target's loss, add `extra` to it, leave out the ignored and reduce."""
    counted = ir.ne(target.to(dtypes.int64), ignore_index).reshape(losses.shape)
    share = ir.full_like(losses, 1) if weight is None else ir.detach(take(weight.widened(), 0, index))
    losses = losses if weight is None else losses * share
    losses = ir.where(counted, losses if extra is None else losses + extra, 0)
    if reduction == "mean":
        return (losses.sum() / ir.where(counted, share, 0).sum()).to(dtype)
    return reduced(losses.squeeze(dim), reduction, dtype)


@loss
def _nll_loss(input: Value, target: Value, weight: Value | None, ignore_index: int, reduction: str) -> Value:
    dim, x = _class_dim(input, weight), floating(input)
    index = _classes(input, target, dim, ignore_index)
    losses = -ir.where(_is_class(x, index, dim), x, 0).sum(dim, True)
    return _over_targets(losses, None, index, target, weight, ignore_index, dim, reduction, input.dtype)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None,
    ignore_index: int = -100, reduce: Flag = None, reduction: str = "mean",
) -> Any:  # fmt: skip
    return _nll_loss(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction))


@loss
def _cross_entropy(
    input: Value,
    target: Value,
    weight: Value | None,
    ignore_index: int,
    reduction: str,
    smoothing: Operand | None,
) -> Value:
    dim, x = _class_dim(input, weight), floating(input)
    shifted = x - ir.detach(x.amax(dim, True))
    log_total = ir.log(ir.exp(shifted).sum(dim, True))
    log_probability = shifted - log_total
    weighted = log_probability if weight is None else log_probability * along(weight, dim, x.ndim)
    if target.shape == input.shape and target.dtype.is_floating_point:
        if ignore_index >= 0:
            raise RuntimeError("ignore_index is not supported for a target of probabilities")
        soft = target.widened()
        if smoothing is not None:
            soft = soft * (1 - smoothing) + ir.div(smoothing, x.shape[dim])
        return reduced(-(weighted * soft).sum(dim), reduction, ir.result_type(input, target))

    def rule(grad: Value, out: Value, x: Value, log_probability: Value, index: Value) -> list[Value | None]:
        return [grad * (ir.exp(log_probability) - _is_class(x, index, dim).to(x.dtype)), None, None]

    index = _classes(input, target, dim, ignore_index)
    losses = log_total - ir.where(_is_class(x, index, dim), shifted, 0).sum(dim, True)
    losses, extra = ir.with_gradient(losses, [x, log_probability, index], rule), None
    if smoothing is not None:
        losses, extra = losses * (1 - smoothing), -weighted.mean(dim, True) * smoothing
    return _over_targets(losses, extra, index, target, weight, ignore_index, dim, reduction, input.dtype)


def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None,
    ignore_index: int = -100, reduce: Flag = None, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Any:  # fmt: skip
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}")
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing or None)


def _check_same_shape(input: Value, target: Value) -> None:
    if input.shape != target.shape:
        raise ValueError(f"the target's size {list(target.shape)} must be the input's, {list(input.shape)}")


@loss
def _binary_cross_entropy(input: Value, target: Value, weight: Value | None, reduction: str) -> Value:
    def rule(grad: Value, out: Value, p: Value, y: Value) -> list[Value]:
        return [grad * (p - y) / at_least((1 - p) * p, 1e-12), grad * (ir.log1p(-p) - ir.log(p))]

    def probability(x: Value, name: str) -> Value:
        complaint = ir.Complaint(RuntimeError, f"all elements of {name} should be between 0 and 1")
        return ir.check(x, ~((x >= 0) & (x <= 1)), complaint)

    _check_same_shape(input, target)
    same_dtype(input, target)
    p, y = probability(floating(input), "input"), probability(floating(target), "target")
    losses = (y - 1) * at_least(ir.log1p(-p), -100) - y * at_least(ir.log(p), -100)
    losses = ir.with_gradient(losses, [p, y], rule)
    return reduced(losses if weight is None else losses * weight.expand(p.shape), reduction, input.dtype)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None,
    reduce: Flag = None, reduction: str = "mean",
) -> Any:  # fmt: skip
    return _binary_cross_entropy(input, target, weight, chosen_reduction(size_average, reduce, reduction))


@loss
def _binary_cross_entropy_with_logits(
    input: Value, target: Value, weight: Value | None, pos_weight: Value | None, reduction: str
) -> Value:
    _check_same_shape(input, target)
    if not target.dtype.is_floating_point:
        raise RuntimeError(f"the target must be floating point, not {target.dtype}")
    x, y = floating(input), target.widened()
    surprise = -logsigmoid(x)
    losses = (1 - y) * x + (
        surprise if pos_weight is None else surprise * (1 + (pos_weight.widened() - 1) * y)
    )
    return reduced(losses if weight is None else losses * weight.expand(x.shape), reduction, target.dtype)


def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None,
    reduce: Flag = None, reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Any:  # fmt: skip
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


@loss
def _kl_div(input: Value, target: Value, reduction: str, log_target: bool) -> Value:
    x, y, dtype = floating(input), floating(target), ir.result_type(input, target)
    losses = ir.exp(y) * (y - x) if log_target else braze.xlogy(y, y) - y * x
    if reduction == "batchmean":
        return (losses.sum() / (input.shape[0] if input.ndim else 1)).to(dtype)
    return reduced(losses, reduction, dtype)


def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Any:  # fmt: skip
    return _kl_div(input, target, chosen_reduction(size_average, reduce, reduction), log_target)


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
) -> Any:  # fmt: skip
    return _poisson_nll_loss(
        input, target, log_input, full, eps, chosen_reduction(size_average, reduce, reduction)
    )


@loss
def gaussian_nll_loss(
    input: Value,
    target: Value,
    var: Operand,
    full: bool = False,
    eps: Operand = 1e-6,
    reduction: str = "mean",
) -> Value:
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
