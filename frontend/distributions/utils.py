"""Conversions between the ways that parameters are given."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import braze
from braze.compat.spellings import extend
from braze.core.tensor.modes import enable_grad
from braze.core.tensor.tensors import Tensor

HALF_LOG_TAU = math.log(math.tau) / 2


class lazy_property(functools.cached_property[Any]):
    """A cached property that has a history even if it is first read with grad mode off."""

    def __init__(self, wrapped: Any) -> None:
        super().__init__(enable_grad()(wrapped))
        self.wrapped = wrapped


def broadcast_all(*values: Any) -> Any:
    """Return tensors of one shape. Numbers take the dtype and device of the first tensor."""
    if not all(isinstance(value, (Tensor, int, float, np.number)) for value in values):
        raise ValueError(f"parameters must be tensors or numbers, not {[type(x).__name__ for x in values]}")
    model = next((value for value in values if isinstance(value, Tensor)), None)
    like = (
        {"dtype": braze.get_default_dtype()}
        if model is None
        else {"dtype": model.dtype, "device": model.device}
    )
    return braze.broadcast_tensors(*[x if isinstance(x, Tensor) else braze.tensor(x, **like) for x in values])


def clamp_probs(probs: Tensor) -> Any:
    eps = braze.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Any:
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Any:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def sum_events(value: Tensor, dims: int) -> Any:
    return value.sum(tuple(range(-dims, 0))) if dims else value


extend(__name__)
