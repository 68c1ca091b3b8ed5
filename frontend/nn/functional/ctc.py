"""Connectionist temporal classification, by the forward algorithm with one composite per time step."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.levels import sample_by_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Value
from braze.nn.functional.rearranging import pad

# A finite stand-in for the logarithm of zero, whose differences and gradients are never NaN.
IMPOSSIBLE = -1e30


@composite(name="ctc_step")
def _advanced(paths: Value, emitted: Value, may_skip: Value, running: Value) -> Value:
    def shifted(by: int) -> Value:
        return ir.pad(paths, [(0, 0), (by, 0)], IMPOSSIBLE).narrow(1, 0, paths.shape[1])

    stay, move, skip = paths, shifted(1), ir.where(may_skip, shifted(2), IMPOSSIBLE)
    peak = ir.detach(ir.maximum(ir.maximum(stay, move), skip))
    total = ir.log(ir.exp(stay - peak) + ir.exp(move - peak) + ir.exp(skip - peak)) + peak
    return ir.where(running, ir.maximum(total + emitted, IMPOSSIBLE), paths)


@sample_by_sample
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0,
    reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Score sequences of log-probabilities against labels, over every alignment."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    x = log_probs.unsqueeze(1) if log_probs.ndim == 2 else log_probs
    x = x.float() if x.dtype.is_half else x
    durations, lengths = (
        braze.as_tensor(given).reshape(-1).tolist() for given in (input_lengths, target_lengths)
    )
    steps, batch, classes = x.shape
    room = targets.shape[1] - max(lengths) if targets.ndim == 2 else targets.numel() - sum(lengths)
    if (
        not len(durations) == len(lengths) == batch
        or min(*durations, *lengths, room) < 0
        or max(durations) > steps
    ):
        raise RuntimeError(
            f"ctc_loss: lengths {durations} and {lengths} do not fit {x.shape} and {targets.shape}"
        )
    if not 0 <= blank < classes:
        raise RuntimeError(f"ctc_loss: blank {blank} is not among the {classes} classes")
    # The states are the labels with a blank before, between and after.
    states = braze.full((batch, 2 * max(lengths) + 1), blank, device=x.device)
    for row, length in enumerate(lengths):
        start = row * targets.shape[1] if targets.ndim == 2 else sum(lengths[:row])
        states[row, 1 : 2 * length : 2] = targets.reshape(-1)[start : start + length]
    position = braze.arange(states.shape[1], device=x.device)
    may_skip = states != pad(states, (2, 0), "constant", blank)[:, :-2]
    running = (braze.arange(steps, device=x.device)[:, None] < braze.tensor(durations, device=x.device))[
        ..., None
    ]
    paths = x.new_zeros(states.shape).masked_fill(position > 0, IMPOSSIBLE)
    for emitted, live in zip(x.gather(2, states.expand(steps, -1, -1)).unbind(), running.unbind()):
        paths = _advanced(paths, emitted, may_skip, live)
    counts = braze.tensor(lengths, device=x.device)
    from_end = 2 * counts[:, None] - position
    losses = -paths.masked_fill((from_end < 0) | (from_end > 1), IMPOSSIBLE).logsumexp(1)
    # PyTorch's gradient is that through a log-softmax, which adds the probabilities themselves.
    mass = braze.where(running, x.exp(), 0).sum((0, 2))
    losses = (losses + (mass - mass.detach())).masked_fill(
        losses > -IMPOSSIBLE / 2, 0 if zero_infinity else math.inf
    )
    if reduction != "none":
        losses = losses.sum() if reduction == "sum" else (losses / counts.clamp_min(1)).mean()
    elif log_probs.ndim == 2:
        losses = losses.squeeze(0)
    return losses.to(log_probs.dtype)
