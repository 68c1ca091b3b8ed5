"""Conversions between the ways that parameters are given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import braze
from braze import sharing
from braze.runtime.settings import counters
from braze.tensors import Tensor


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


def drawn(method: Callable[..., Any], *parameters: Tensor) -> Tensor:
    """Sample by a rejection method of NumPy's generator, which braze's own seeds."""
    counters.host_calls += 1
    generator = np.random.default_rng(int(braze.empty((), dtype=braze.int64).random_()))
    arrays = [sharing.read(parameter).astype(np.float64) for parameter in parameters]
    last = parameters[-1]
    return sharing.from_array(np.asarray(method(generator, *arrays)), last.dtype, last._layout.device)
