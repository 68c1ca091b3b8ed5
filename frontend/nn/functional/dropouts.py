"""Dropout. The mask is an ordinary random tensor, so backward reuses exactly what forward drew."""

from __future__ import annotations

from typing import Any

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.writes import in_place
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.nn.functional.activation import SELU_ALPHA, SELU_SCALE
from braze.ops.values import reject_complex


@composite(name="dropout", keeps_layout=True)
def masked(input: Value, kept: Value, scale: Operand) -> Value:
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"expected a floating point input, not {input.dtype}")
    return input * (kept.to(input.dtype) * scale)


@composite(name="alpha_dropout", keeps_layout=True)
def _saturated(input: Value, kept: Value, share: Operand) -> Value:
    """Set dropped elements to SELU's limit, then restore the mean and variance."""
    reject_complex(input)
    limit, p = SELU_ALPHA * SELU_SCALE, ir.as_value(share)
    scale = 1 / ir.sqrt((limit * limit * p + 1) * (1 - p))
    return ((ir.where(ir.ne(kept, 0), input.widened(), -limit) + limit * p) * scale).to(input.dtype)


def _drop(
    input: Tensor, p: float, training: bool, inplace: bool, leading: int | None = None, alpha: bool = False
) -> Any:
    """Drop single elements or, with `leading`, all that share that many first coordinates."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0 or input.numel() == 0:
        return input
    if p == 1:
        return input.mul_(0) if inplace else input * 0
    if leading is None:
        kept = braze.empty_like(input, dtype=braze.bool)
    elif input.ndim < leading:
        raise RuntimeError(f"feature dropout needs {leading} dimensions, not shape {list(input.shape)}")
    else:
        kept = input.new_empty((*input.shape[:leading], *[1] * (input.ndim - leading)), dtype=braze.bool)
    function, setting = (_saturated, p) if alpha else (masked, 1 / (1 - p))
    return (in_place(function, "dropout_") if inplace else function)(input, kept.bernoulli_(1 - p), setting)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and scale the rest up."""
    return _drop(input, p, training, inplace)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of sequences."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected a 2D or 3D input, not shape {list(input.shape)}")
    return _drop(input, p, training, inplace, input.ndim - 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of images."""
    return _drop(input, p, training, inplace, 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of volumes."""
    return _drop(input, p, training, inplace, 2 if input.ndim == 5 else 1)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Drop elements in the way that keeps `selu`'s mean and variance."""
    return _drop(input, p, training, inplace, alpha=True)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Apply `alpha_dropout` to whole channels."""
    return _drop(input, p, training, inplace, 2, alpha=True)
