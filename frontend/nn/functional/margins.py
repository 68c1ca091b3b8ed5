"""Losses that compare scores or distances against a margin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import braze
from braze import ir
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.nn.functional.activation import logsigmoid
from braze.nn.functional.common import floating, take
from braze.nn.functional.distance import pairwise_distance
from braze.nn.functional.reduction import Flag, chosen_reduction, loss, reduced


@loss
def _reduced(losses: Value, reduction: str) -> Value:
    return reduced(losses, reduction, losses.dtype)


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """Compute log(1 + exp(-target * input)), for targets of 1 and -1."""
    return _reduced(-logsigmoid(input * target), chosen_reduction(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Average the binary cross entropy of each class's logit."""
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = (losses if weight is None else losses * weight).sum(-1) / input.shape[-1]
    return _reduced(losses, chosen_reduction(size_average, reduce, reduction))


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Shrink distances labelled 1, and push those labelled -1 past a margin."""
    losses = braze.where(target != 1, (margin - input).clamp_min(0), 0) + braze.where(target != -1, input, 0)
    return _reduced(losses, chosen_reduction(size_average, reduce, reduction))


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Penalize pairs that are not in their target order by a margin."""
    if not input1.ndim == input2.ndim == target.ndim:
        raise RuntimeError(
            f"margin_ranking_loss: {input1.shape}, {input2.shape} and {target.shape} differ in rank"
        )
    losses = (-target * (input1 - input2) + float(margin)).clamp_min(0)
    return _reduced(losses, chosen_reduction(size_average, reduce, reduction))


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Pull pairs labelled 1 together in angle, and push those labelled -1 apart."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"cosine_embedding_loss: {input1.shape} and {input2.shape} do not fit target {target.shape}"
        )
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = braze.where(target == 1, 1 - cosine, 0) + braze.where(
        target == -1, (cosine - margin).clamp_min(0), 0
    )
    return _reduced(losses, chosen_reduction(size_average, reduce, reduction))


def triplet_margin_with_distance_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, *,
    distance_function: Callable[..., Any] | None = None, margin: float = 1.0, swap: bool = False,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Like `triplet_margin_loss`, with any distance."""
    if margin <= 0:
        raise ValueError(f"margin must be greater than 0, got {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError(
            f"anchor {anchor.shape}, positive {positive.shape} and negative {negative.shape} differ in rank"
        )
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = braze.minimum(far, distance(positive, negative)) if swap else far
    return _reduced((margin + near - far).clamp_min(0), reduction)


def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Penalize an anchor that is not nearer its positive than its negative by a margin."""
    return triplet_margin_with_distance_loss(
        anchor, positive, negative, distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin, swap=swap, reduction=chosen_reduction(size_average, reduce, reduction),
    )  # fmt: skip


def _score_rows(input: Value, target: Value) -> Value:
    if input.ndim > 2 or target.dtype is not dtypes.int64:
        raise RuntimeError(
            f"expected scores of rank 2 at most and int64 targets, not {input.shape} and {target.dtype}"
        )
    return floating(input) if input.ndim == 2 else floating(input).reshape((1, input.numel()))


@loss
def _multi_margin_loss(
    input: Value, target: Value, p: int, margin: Operand, weight: Value | None, reduction: str
) -> Value:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    x = _score_rows(input, target)
    rows, classes = x.shape
    if target.ndim > 1 or target.numel() != rows or (weight is not None and weight.numel() != classes):
        raise RuntimeError(f"scores {input.shape} need one target for each row and one weight for each class")
    index = ir.checked_index(target, classes, RuntimeError, "target {value} is out of range").reshape(
        (rows, 1)
    )
    gaps = margin - ir.gather_along(x, 1, index) + x
    gaps = ir.where((gaps > 0) & ir.ne(ir.iota(x.shape, 1), index), gaps, 0)
    losses = (gaps if p == 1 else gaps * gaps).mean(1, True)
    losses = losses if weight is None else losses * ir.detach(take(weight.reshape((classes,)), 0, index))
    return reduced(losses.reshape((rows,) if target.ndim else ()), reduction, input.dtype)


def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None,
    size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Penalize each class that scores within a margin of the target."""
    return _multi_margin_loss(
        input, target, p, margin, weight, chosen_reduction(size_average, reduce, reduction)
    )


@loss
def _multilabel_margin_loss(input: Value, target: Value, reduction: str) -> Value:
    x = _score_rows(input, target)
    if target.numel() != x.numel():
        raise RuntimeError(f"the target's shape {target.shape} must be the input's, {input.shape}")
    index = ir.checked_index(
        target, x.shape[1], RuntimeError, "target {value} is out of range", exempt=-1
    ).reshape(x.shape)
    # Each row's labels end at its first -1.
    listed = (ir.scan("min", target.reshape(x.shape), 1) >= 0).unsqueeze(2)
    gaps = 1 - ir.gather_along(x, 1, index).unsqueeze(2) + x.unsqueeze(1)
    is_label = (ir.eq(index.unsqueeze(2), ir.iota(gaps.shape, 2)) & listed).amax(1, True)
    losses = ir.where(listed & ~is_label & (gaps > 0), gaps, 0).sum((1, 2)) / x.shape[1]
    return reduced(losses.reshape(input.shape[:-1]), reduction, input.dtype)


def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """Penalize each wrong class that scores within 1 of a right one."""
    return _multilabel_margin_loss(input, target, chosen_reduction(size_average, reduce, reduction))
