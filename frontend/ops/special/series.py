"""The tools that special functions are built with. Coefficients are derived when first traced."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from braze import ir
from braze.ir import Value, dtypes
from braze.ops.arithmetic import elementwise
from braze.ops.values import converted, float_type


def in_double(
    name: str, summary: str = "", **options: Any
) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make an operation of a function of one or two float64 values. Its result is rounded once."""

    def define(function: Callable[..., Value]) -> Callable[..., Any]:
        def run(*operands: ir.Operand) -> Value:
            dtype = float_type(*operands)
            wide = [converted(x, dtype).to(dtypes.float64) for x in operands]
            return function(*ir.broadcast(*wide)).to(dtype)

        def of_one(input: Value) -> Value:
            return run(input)

        def of_two(input: ir.Operand, other: ir.Operand) -> Value:
            return run(input, other)

        operation: Any = of_one if len(inspect.signature(function).parameters) == 1 else of_two
        operation.__doc__ = summary or function.__doc__
        return elementwise(operation, name=name, **options)

    return define


def with_slope(result: Value, x: Value, slope: Callable[[Value, Value], Value]) -> Value:
    """Differentiate `result` by `slope(x, result)`, not through its approximation."""
    return ir.with_gradient(result, [x], lambda grad, out, x: [grad * slope(x, out)])


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate by Horner's rule. The constant term comes first."""
    result = ir.full_like(x, float(coefficients[-1]))
    for coefficient in coefficients[-2::-1]:
        result = result * x + float(coefficient)
    return result


def interpolated(x: Value, function: Callable[[Any], Any], high: float, degree: int = 22) -> Value:
    """Evaluate the polynomial that equals a smooth NumPy function at Chebyshev's points in (0, high)."""
    series = np.polynomial.chebyshev.chebinterpolate(lambda t: function((t + 1) * high / 2), degree)
    return polynomial(x * (2 / high) - 1, np.polynomial.chebyshev.cheb2poly(series).tolist())


@functools.cache
def even_bernoulli_numbers(count: int) -> list[float]:
    """Return B2, B4 and so on."""
    from fractions import Fraction

    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        numbers.append(-sum((math.comb(n + 1, k) * numbers[k] for k in range(n)), Fraction()) / (n + 1))
    return [float(number) for number in numbers[2::2]]
