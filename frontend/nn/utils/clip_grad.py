"""Gradient clipping. It reads no value, so it stays in the same plan as the step around it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [parameter._grad for parameter in _listed(parameters) if parameter._grad is not None]


@composite
def _total_norm(tensors: Sequence[Value], order: float) -> Value:
    wide = [x.widened() for x in tensors]
    if math.isinf(order):
        parts = [ir.reduce("max" if order > 0 else "min", ir.abs(x)) for x in wide]
        norm = functools.reduce(ir.maximum if order > 0 else ir.minimum, parts)
    elif order == 0:
        norm = functools.reduce(ir.add, [ir.ne(x, 0).to(x.dtype.to_real()).amax() for x in wide])
    else:
        total = functools.reduce(
            ir.add,
            [(ir.squared_magnitude(x) if order == 2 else ir.pow(ir.abs(x), order)).sum() for x in wide],
        )
        norm = ir.sqrt(total) if order == 2 else ir.pow(total, 1 / order)
    return ir.detach(norm.to(functools.reduce(dtypes.promote_types, [x.dtype.to_real() for x in tensors])))


@composite
def _clip_factor(norm: Value, limit: Operand) -> Value:
    return ir.minimum(limit / (norm + 1e-6), 1)


def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """Compute the norm of several tensors, as if they were one."""
    listed = _listed(tensors)
    norm = _total_norm(listed, float(norm_type)) if listed else braze.tensor(0.0)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(
            f"the gradients' total norm of order {norm_type} is {norm.item()}, so it cannot be clipped"
        )
    return norm


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale gradients whose joint norm is `total_norm` down to `max_norm`."""
    with no_grad():
        factor = _clip_factor(total_norm, max_norm)
        for gradient in _gradients(parameters):
            gradient.mul_(factor)


def clip_grad_norm_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale gradients down to a joint norm of `max_norm`, and return the norm that they had."""
    listed = _listed(parameters)
    norm = get_total_norm(_gradients(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, norm)
    return norm


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each gradient's elements to within `clip_value` of zero."""
    with no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-float(clip_value), float(clip_value))


clip_grad_norm = clip_grad_norm_
