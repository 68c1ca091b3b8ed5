"""Covariance, pairwise distances and numerical derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.ops.elementwise import clamp
from braze.ops.norms import p_norm
from braze.ops.values import by_parts, float_type, in_double, reject_bool, reject_complex, require_floating


def _checked_weights(weights: Value, count: Any, floating: bool, name: str) -> Value:
    reject_complex(weights)
    if weights.ndim > 1 or weights.numel() != count or weights.dtype.is_floating_point != floating:
        raise RuntimeError(
            f"{name} must be a vector of {count} {'floats' if floating else 'integers'}, not {weights}"
        )
    return ir.check(weights, weights < 0, ir.Complaint(RuntimeError, f"{name} cannot be negative"))


@publish()
@composite(saves=Saves.COPIES)
def cov(
    input: Value, *, correction: int = 1, fweights: Value | None = None, aweights: Value | None = None
) -> Value:
    """Compute the covariance of every two rows."""
    reject_bool(input)
    if input.ndim > 2:
        raise RuntimeError(f"expected at most two dimensions, not {input.ndim}")
    dtype = float_type(input) if aweights is None else float_type(input, aweights)
    x = in_double(input if input.ndim == 2 else input.reshape((1, input.numel())))
    weights = ir.full(x.shape[1:], 1, dtypes.float64)
    if fweights is not None:
        weights = weights * _checked_weights(fweights, x.shape[1], False, "fweights")
    if aweights is not None:
        weights = weights * _checked_weights(aweights, x.shape[1], True, "aweights").to(weights.dtype)
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights.to(total.dtype)).sum() / total
    centred = x - (x * weights).sum(1, True) / total
    result = (centred @ (centred * weights).mH / ir.where(total <= lost, 0, total - lost)).to(dtype)
    return result.reshape(()) if x.shape[0] == 1 else result


@publish()
@composite(saves=Saves.COPIES)
def corrcoef(input: Value) -> Value:
    """Compute the correlation of every two rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    line = ir.iota(covariance.shape[:1])
    spread = ir.sqrt(ir.gather(covariance, [line, line]))
    ratio = covariance / spread.unsqueeze(1) / spread
    return by_parts(lambda x: clamp(x, -1, 1), ratio) if ratio.dtype.is_complex else clamp(ratio, -1, 1)


@publish(method=False)
@composite(autocast="float32")
def cdist(
    x1: Value, x2: Value, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Value:
    """Differences are always taken directly, which fuses and does not cancel."""
    if compute_mode.removeprefix("donot_").removesuffix("_if_necessary") != "use_mm_for_euclid_dist":
        raise ValueError(f"{compute_mode!r} is not a valid compute_mode")
    require_floating(x1)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or x1.dtype is not x2.dtype or p < 0:
        raise RuntimeError(f"needs matrices of one dtype and width, and p >= 0, not {x1}, {x2} and {p}")
    differences = x1.widened().unsqueeze(-2) - x2.widened().unsqueeze(-3)
    return p_norm(differences, p if x1.shape[-1] != 0 else 1, -1).squeeze(-1).to(x1.dtype)


@composite(name="gradient", saves=Saves.COPIES)
def _slope(input: Value, spacing: Operand, dim: int, edge_order: int) -> Value:
    """Differentiate the parabola through each point and its neighbours."""
    step, dim = ir.as_value(spacing), ir.wrap_dim(dim, input.ndim)
    length = input.shape[dim]
    if input.dtype is dtypes.uint8 or edge_order not in (1, 2) or length <= edge_order:
        raise RuntimeError(f"cannot take differences of order {edge_order} along dimension {dim} of {input}")
    if step.ndim and step.shape != (length,):
        raise RuntimeError(f"expected {length} coordinates, not shape {step.shape}")
    dtype = float_type(input, step)
    y = input.to(dtype).widened().movedim(dim, -1)

    def part(x: Value, start: Any, count: Any) -> Value:
        return x.narrow(-1, start, count)

    step = step.to(y.dtype)
    gaps = part(step, 1, length - 1) - part(step, 0, length - 1) if step.ndim else step.expand([length - 1])
    chords = (part(y, 1, length - 1) - part(y, 0, length - 1)) / gaps
    left, right = part(gaps, 0, length - 2), part(gaps, 1, length - 2)
    bends = (part(chords, 1, length - 2) - part(chords, 0, length - 2)) / (left + right)
    first, last = part(chords, 0, 1), part(chords, length - 2, 1)
    if edge_order == 2:
        first, last = first - part(bends * left, 0, 1), last + part(bends * right, length - 3, 1)
    return ir.concat([first, part(chords, 0, length - 2) + bends * left, last], -1).movedim(-1, dim).to(dtype)


@publish(method=False)
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimate the slope along each dimension, by central differences."""
    dims = range(input.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    ir.wrap_dims(dims, input.ndim)
    steps = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if len(steps) != len(dims):
        raise RuntimeError(f"gradient: got {len(steps)} spacings for {len(dims)} dimensions")
    return tuple(_slope(input, step, axis, edge_order) for step, axis in zip(steps, dims))
