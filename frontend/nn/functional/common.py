"""Argument checks and small expressions that the functional families share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from braze import ir
from braze.ir import Index, Operand, Value


def floating(x: Value) -> Value:
    """Return a floating value in the type that arithmetic on it runs in."""
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"not implemented for {x.dtype}")
    return x.widened()


def inexact(x: Value) -> Value:
    """`floating`, for a formula that holds for complex numbers too."""
    return x if x.dtype.is_complex else floating(x)


def same_dtype(first: Value, *others: Value | None) -> None:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise RuntimeError(f"expected tensors of one dtype, but got {first.dtype} and {other.dtype}")


def per_dimension(setting: Any, rank: int, name: str) -> tuple[int, ...]:
    """Spread one integer over `rank` dimensions, or check that there is one for each."""
    items = tuple(setting) if isinstance(setting, (tuple, list)) else (setting,)
    if len(items) not in (1, rank):
        raise RuntimeError(f"{name} must be one integer or {rank} of them, not {setting}")
    return tuple(map(operator.index, items)) * (rank // len(items))


def along(x: Value, dim: int, ndim: int) -> Value:
    """Shape a vector so that it broadcasts along `dim` of `ndim` dimensions."""
    return x.reshape((x.numel(), *[1] * (ndim - dim - 1)))


def clamped(x: Value, low: Operand, high: Operand) -> Value:
    return ir.minimum(ir.maximum(x, low), high)


def at_least(x: Value, low: Operand) -> Value:
    """A lower bound that passes NaN, and the whole gradient at the bound."""
    return ir.where(x < low, low, x)


def take(x: Value, dim: int, index: Value) -> Value:
    """Replace dimension `dim` by the dimensions of `index`, which must be in range."""
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    at = ir.coordinates(shape)
    spread = index.reshape((*index.shape, *[1] * (x.ndim - dim - 1))).expand(shape)
    return ir.gather(x, [*at[:dim], spread, *at[dim + index.ndim :]])


def check_rank(x: Value, ranks: Sequence[Index]) -> None:
    if x.ndim not in ranks:
        expected = " or ".join(f"{rank}D" for rank in ranks)
        raise RuntimeError(f"expected a {expected} input, but got shape {list(x.shape)}")
