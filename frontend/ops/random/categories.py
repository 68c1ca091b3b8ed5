"""Drawing categories, from weights that are read at the call."""

from __future__ import annotations

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import publish, takes_out
from braze.core.tensor.layout import memory_order
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.ops.random.streams import Source, uniforms
from braze.runtime.memory import allocating
from braze.runtime.settings import counters


@publish()
@takes_out
@allocating
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Source = None
) -> Tensor:
    """Draw indices from each row, in proportion to its weights."""
    if input.ndim not in (1, 2) or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"multinomial: expected a floating vector or matrix, not {input.dtype} {list(input.shape)}"
        )
    categories, device = input.shape[-1], input._layout.device
    if num_samples <= 0 or not categories or (num_samples > categories and not replacement):
        raise RuntimeError(
            f"multinomial: cannot draw {num_samples} of {categories} with replacement={replacement}"
        )
    counters.host_calls += 1
    weights = np.array(host_memory.read(input), dtypes.computed_in(input.dtype).numpy, ndmin=2)
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        raise RuntimeError("multinomial: probability tensor contains either `inf`, `nan` or element < 0")
    if not weights.any(1).all():
        raise RuntimeError("multinomial: invalid multinomial distribution (sum of probabilities <= 0)")
    if replacement and num_samples > 1:
        totals = weights.cumsum(1)
        totals /= totals[:, -1:].copy()
        targets = uniforms(len(weights) * num_samples, dtypes.float64, device, generator).reshape(
            -1, num_samples
        )
        chosen = np.array([row.searchsorted(target) for row, target in zip(totals, targets)], np.int64)
    else:
        waits = -np.log1p(-uniforms(weights.size, dtypes.float64, device, generator))
        if memory_order(input._layout) == (1, 0):
            waits = waits.reshape(weights.shape[::-1]).T
        scores = weights / waits.reshape(weights.shape).astype(weights.dtype)
        chosen = (
            scores.argmax(1) if num_samples == 1 else np.argsort(-scores, 1, kind="stable")[:, :num_samples]
        )
    return host_memory.from_array(chosen.reshape(*input.shape[:-1], num_samples), dtypes.int64, device)
