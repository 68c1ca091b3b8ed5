"""Drawing categories."""

from __future__ import annotations

import math

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish, takes_out
from braze.core.tensor.layout import memory_order
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value, dtypes
from braze.ops.counting import insertion_points
from braze.ops.random.streams import Source, computed, uniforms, waiting_times
from braze.ops.reductions import first_extreme

BAD_WEIGHT = ir.Complaint(RuntimeError, "probability tensor contains either `inf`, `nan` or element < 0")
NO_WEIGHT = ir.Complaint(RuntimeError, "invalid multinomial distribution (sum of probabilities <= 0)")


def _checked(given: Value) -> Value:
    weights = given.widened()
    weights = ir.check(weights, ~((weights >= 0) & (weights < math.inf)), BAD_WEIGHT)
    return ir.check(weights, ~(weights.amax(-1) > 0), NO_WEIGHT)


@composite(name="multinomial")
def _by_totals(given: Value, targets: Value) -> Value:
    totals = ir.scan("sum", _checked(given), -1)
    shares = totals / totals.narrow(-1, totals.shape[-1] - 1, 1)
    return insertion_points(shares.to(dtypes.float64), targets, False)


@composite(name="multinomial")
def _by_race(given: Value, uniform: Value, count: Index) -> Value:
    """Each category waits for a time whose rate is its weight, and the first to finish are drawn."""
    scores = _checked(given) / waiting_times(uniform, given.dtype)
    return (
        first_extreme("max", scores, scores.ndim - 1)[1] if count == 1 else ir.order(scores, -1, True, count)
    )


@publish()
@takes_out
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
    if replacement and num_samples > 1:
        targets = uniforms((*input.shape[:-1], num_samples), dtypes.float64, device, generator)
        return computed(_by_totals(input, targets))
    if memory_order(input._layout) == (1, 0):
        uniform = uniforms(input.shape[::-1], dtypes.float64, device, generator).t()
    else:
        uniform = uniforms(input._layout.type.shape, dtypes.float64, device, generator)
    return computed(_by_race(input, uniform, num_samples))
