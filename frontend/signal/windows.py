"""Window functions. A periodic window (`sym=False`) is a symmetric one of one more point, less its last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes


def _window(
    length: int,
    sym: bool,
    shape: Callable[[Any, int], Any],
    dtype: Any = None,
    requires_grad: bool = False,
    **placement: Any,
) -> Any:
    """Evaluate `shape(offsets from the centre, distance between the ends)`."""
    dtype = dtype or dtypes.default_float()
    if length < 0 or not dtype.is_floating_point:
        raise ValueError(
            f"a window needs a length of 0 or more and a floating dtype, not {length} and {dtype}"
        )
    span = length - 1 if sym or length == 1 else length
    offsets = braze.arange(length, dtype=dtypes.float64, **placement) - span / 2
    values = shape(offsets, span) if length != 1 else braze.ones_like(offsets)
    return values.to(dtype).requires_grad_(requires_grad)


def _positive(name: str, value: float) -> float:
    if value <= 0:
        raise ValueError(f"{name} must be positive, but is {value}")
    return value


def general_cosine(M: int, *, a: Sequence[float], sym: bool = True, **options: Any) -> Tensor:
    """Make a window that is a weighted sum of cosines."""
    if not a:
        raise ValueError("general_cosine needs at least one coefficient")

    def shape(x: Any, span: int) -> Any:
        return sum(weight * (x * (2 * math.pi * k) / span).cos() for k, weight in enumerate(a))

    return _window(M, sym, shape, **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """Make a raised cosine window with a chosen pedestal."""
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Make a Hamming window."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Make a Hann window."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Make a Blackman window."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Make Nuttall's four-term window."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Make a triangular window."""
    return _window(M, sym, lambda x, span: 1 - 2 * x.abs() / span, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Make a window of half a sine wave."""
    return _window(M, sym, lambda x, span: (x * math.pi / (span + 1)).cos(), **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """Make a bell-shaped window."""
    scale = _positive("std", std)
    return _window(M, sym, lambda x, span: ((x / scale).square() / -2).exp(), **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    """Make a window that decays from a centre."""
    if sym and center is not None:
        raise ValueError("a symmetric exponential window cannot have a center")
    scale = _positive("tau", tau)
    if M == 1 and center is not None:
        return _window(1, sym, lambda x, span: x, **options) * math.exp(-abs(center) / scale)
    return _window(
        M,
        sym,
        lambda x, span: ((x if center is None else x + span / 2 - center).abs() / -scale).exp(),
        **options,
    )


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """Make a Kaiser window."""
    if beta < 0:
        raise ValueError(f"beta must not be negative, but is {beta}")

    def shape(x: Any, span: int) -> Any:
        return (beta * (1 - (2 * x / span).square()).sqrt()).i0() / x.new_full((), beta).i0()

    return _window(M, sym, shape, **options)
