"""Bessel and Airy functions: power series near zero, and beyond it polynomials in 1 / x.

The polynomials interpolate integral representations, which the trapezoid rule sums to full precision.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from braze import ir
from braze.core.recording.registry import publish
from braze.ir import Value
from braze.ops.special.series import in_double, interpolated, polynomial, with_slope


def _amplitude(order: float, w: Any) -> Any:
    """Return K(z) exp(z) sqrt(2z / pi) at w = 1 / z. At w = i / x it is the amplitude of J + iY."""
    u = np.exp(np.arange(-640, 36) / 8)
    heights = np.exp(-u) * u ** (order + 0.5) * (1 + np.outer(w, u) / 2) ** (order - 0.5)
    return heights.sum(1) / 8 / math.gamma(order + 0.5)


def _decaying(order: float, x: Value) -> Value:
    """K(x) exp(x), for x >= 2."""
    return interpolated(1 / x, lambda w: _amplitude(order, w), 1 / 2) * ir.sqrt(math.pi / 2 / x)


def _wave(order: float, x: Value, turn: float) -> Value:
    """The real part of (J(x) + iY(x)) exp(i turn), for x >= 5."""
    rotation = np.exp(1j * (turn - (order + 0.5) * math.pi / 2))
    real = interpolated(1 / x, lambda w: (rotation * _amplitude(order, 1j * w)).real, 1 / 5)
    imaginary = interpolated(1 / x, lambda w: (rotation * _amplitude(order, 1j * w)).imag, 1 / 5)
    return (real * ir.cos(x) - imaginary * ir.sin(x)) * ir.sqrt(2 / math.pi / x)


def _series(order: int, x: Value, sign: int, weight: Callable[[int], float] = lambda k: 1) -> Value:
    """The power series of I, or with a sign of -1 of J, with each term weighted."""
    terms = [weight(k) / (math.factorial(k) * math.factorial(k + order)) for k in range(24)]
    total = polynomial(x * x * (sign / 4), terms)
    return total * x / 2 if order else total


def _singular_series(order: int, x: Value, sign: int) -> Value:
    """What the series of K and Y share."""

    def weight(k: int) -> float:
        return sum(1 / j for n in (k, k + order) for j in range(1, n + 1)) / 2 - np.euler_gamma

    total = ir.log(x / 2) * _series(order, x, sign) - _series(order, x, sign, weight)
    return ir.where(ir.eq(x, 0), sign * math.inf, total + sign / x) if order else total


def _first_kind(order: int, x: Value) -> Value:
    far = _wave(order, ir.abs(x), 0)
    return ir.where(ir.abs(x) <= 5, _series(order, x, -1), far * ir.sign(x) if order else far)


def _second_kind(order: int, x: Value) -> Value:
    return ir.where(x <= 5, _singular_series(order, x, -1) * (2 / math.pi), _wave(order, x, -math.pi / 2))


def _modified_second_kind(order: int, x: Value, scaled: bool) -> Value:
    near, far = _singular_series(order, x, 1) * (1 if order else -1), _decaying(order, x)
    return ir.where(x <= 2, near * ir.exp(x), far) if scaled else ir.where(x <= 2, near, far * ir.exp(-x))


def _modified_first_kind(order: int, x: Value, scaled: bool) -> Value:
    def amplitude(w: Any) -> Any:
        angle = (np.arange(1024) + 0.5) * (math.pi / 1024)
        return (np.exp(np.outer(-2 / w, np.sin(angle / 2) ** 2)) * np.cos(order * angle)).mean(1) / np.sqrt(w)

    size = ir.abs(x)
    near, far = _series(order, x, 1), interpolated(1 / size, amplitude, 1 / 8) / ir.sqrt(size)
    far = far * ir.sign(x) if order else far
    near, far = (near * ir.exp(-size), far) if scaled else (near, far * ir.exp(size))

    def slope(x: Value, out: Value) -> Value:
        result = _modified_first_kind(1 - order, x, scaled)
        if order:
            result = ir.where(ir.eq(x, 0), 0.5, result - out / ir.where(ir.eq(x, 0), 1, x))
        return result - ir.sign(x) * out if scaled else result

    return with_slope(ir.where(size <= 8, near, far), x, slope)


def _airy(x: Value) -> Value:
    terms = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0]
    for n in range(54):
        terms.append(terms[n] / ((n + 2) * (n + 3)))
    near = polynomial(x * x * x, terms[::3]) + x * polynomial(x * x * x, terms[1::3])
    phase, scale = ir.abs(x) * ir.sqrt(ir.abs(x)) * (2 / 3), ir.sqrt(ir.abs(x) / 3)
    right = scale / math.pi * _decaying(1 / 3, phase) * ir.exp(-phase)
    return ir.where(x > 2.1, right, ir.where(x < -3.9, scale * _wave(1 / 3, phase, math.pi / 6), near))


def _without_gradient(name: str, function: Callable[[Value], Value], what: str) -> Callable[..., Any]:
    return in_double(name, f"Compute {what}, with no gradient.")(lambda x: ir.detach(function(x)))


def _modified(order: int, scaled: bool) -> Callable[..., Any]:
    summary = f"Compute the modified Bessel function I{order}(x){', times exp(-|x|)' * scaled}."
    return in_double(f"i{order}{'e' * scaled}", summary)(lambda x: _modified_first_kind(order, x, scaled))


def _of_each_order(name: str, function: Callable[[int, Value], Value], what: str) -> list[Callable[..., Any]]:
    return [
        _without_gradient(f"{name}{order}", functools.partial(function, order), what.format(order))
        for order in (0, 1)
    ]


i0, i0e, i1, i1e = (_modified(order, scaled) for order in (0, 1) for scaled in (False, True))
publish(inplace=True)(i0)
airy_ai = _without_gradient("airy_ai", _airy, "the Airy function Ai(x)")
bessel_j0, bessel_j1 = _of_each_order("bessel_j", _first_kind, "the Bessel function J{}(x)")
bessel_y0, bessel_y1 = _of_each_order("bessel_y", _second_kind, "the Bessel function Y{}(x)")
modified_bessel_i0, modified_bessel_i1 = _of_each_order(
    "modified_bessel_i", lambda order, x: (i0, i1)[order](x), "the modified Bessel function I{}(x)"
)
modified_bessel_k0, modified_bessel_k1 = _of_each_order(
    "modified_bessel_k",
    lambda order, x: _modified_second_kind(order, x, False),
    "the modified Bessel function K{}(x)",
)
scaled_modified_bessel_k0, scaled_modified_bessel_k1 = _of_each_order(
    "scaled_modified_bessel_k", lambda order, x: _modified_second_kind(order, x, True), "exp(x) * K{}(x)"
)
spherical_bessel_j0 = _without_gradient(
    "spherical_bessel_j0",
    lambda x: ir.where(ir.eq(x, 0), 1, ir.where(ir.eq(ir.abs(x), math.inf), 0, ir.sin(x) / x)),
    "the spherical Bessel function sin(x) / x",
)
