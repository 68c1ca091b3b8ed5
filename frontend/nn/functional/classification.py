"""Losses that compare a predicted distribution over classes with a target."""

from __future__ import annotations

from collections.abc import Sequence

from braze import ir
from braze.core.recording.saving import Saves
from braze.core.tensor.layout import Layout
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.nn.functional.activation import logsigmoid
from braze.nn.functional.common import along, at_least, floating, same_dtype, take
from braze.nn.functional.reduction import Flag, chosen_reduction, loss, reduced
from braze.ops.mathematics import xlogy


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
) -> Tensor:  # fmt: skip
    """Take the negated log-probability of each target class."""
    return _nll_loss(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction))


def _cross_entropy_saves(layouts: Sequence[Layout], position: int) -> Saves:
    return Saves.UNSTATED if position else Saves.COPIES


@loss(saves=_cross_entropy_saves)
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
) -> Tensor:  # fmt: skip
    """Score logits against class indices or class probabilities."""
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}")
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing or None)


def _check_same_shape(input: Value, target: Value) -> None:
    if input.shape != target.shape:
        raise ValueError(f"the target's size {list(target.shape)} must be the input's, {list(input.shape)}")


@loss(saves=Saves.INPUTS)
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
) -> Tensor:  # fmt: skip
    """Score probabilities against targets between 0 and 1."""
    return _binary_cross_entropy(input, target, weight, chosen_reduction(size_average, reduce, reduction))


@loss(saves=Saves.INPUTS)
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
) -> Tensor:  # fmt: skip
    """Score logits against targets between 0 and 1, with no overflow."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


@loss
def _kl_div(input: Value, target: Value, reduction: str, log_target: bool) -> Value:
    x, y, dtype = floating(input), floating(target), ir.result_type(input, target)
    losses = ir.exp(y) * (y - x) if log_target else xlogy(y, y) - y * x
    if reduction == "batchmean":
        return (losses.sum() / (input.shape[0] if input.ndim else 1)).to(dtype)
    return reduced(losses, reduction, dtype)


def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:  # fmt: skip
    """Measure how far log-probabilities are from a target distribution."""
    return _kl_div(input, target, chosen_reduction(size_average, reduce, reduction), log_target)
