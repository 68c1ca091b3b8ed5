"""The sets that parameters and samples must lie in."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.ops.reductions import all_, sum_


class Constraint:
    """`check` says which events, each made of the last `event_dim` dimensions, are in the set."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Any:
        raise NotImplementedError


class _Rule(Constraint):
    def __init__(self, name: str, test: Callable[[Any], Any], event_dim: int = 0, is_discrete: bool = False):
        self.name, self.test, self.event_dim, self.is_discrete = name, test, event_dim, is_discrete

    def check(self, value: Tensor) -> Any:
        return self.test(value)

    def __repr__(self) -> str:
        return self.name


@composite(keeps_layout=True)
def _within(value: Value, low: Operand, high: Operand, whole: bool) -> Value:
    inside = (value >= low) & (value <= high)
    return inside & ir.eq(ir.fmod(value, 1), 0) if whole and value.dtype.is_floating_point else inside


@composite
def _on_simplex(x: Value) -> Value:
    return all_(x >= 0, -1) & (ir.abs(sum_(x, -1) - 1) < 1e-6)


class _Interval(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any, is_discrete: bool = False) -> None:
        self.lower_bound, self.upper_bound, self.is_discrete = lower_bound, upper_bound, is_discrete

    def check(self, value: Tensor) -> Any:
        return _within(value, self.lower_bound, self.upper_bound, self.is_discrete)

    def __repr__(self) -> str:
        bounds = f"lower_bound={self.lower_bound}, upper_bound={self.upper_bound}"
        return f"{'Integer' * self.is_discrete}Interval({bounds})"


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    return _Interval(lower_bound, upper_bound)


def integer_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    return _Interval(lower_bound, upper_bound, is_discrete=True)


class _Bound(Constraint):
    """A bound may be a tensor, so it is formatted only when shown: that computes it."""

    def __init__(self, text: str, compare: Callable[[Any, Any], Any], bound: Any) -> None:
        self.text, self.compare, self.bound = text, compare, bound

    def check(self, value: Tensor) -> Any:
        return self.compare(value, self.bound)

    def __repr__(self) -> str:
        return self.text.format(self.bound)


def greater_than(lower_bound: Any) -> Constraint:
    return _Bound("GreaterThan(lower_bound={})", operator.gt, lower_bound)


def greater_than_eq(lower_bound: Any) -> Constraint:
    return _Bound("GreaterThanEq(lower_bound={})", operator.ge, lower_bound)


def less_than(upper_bound: Any) -> Constraint:
    return _Bound("LessThan(upper_bound={})", operator.lt, upper_bound)


def _holds_throughout(base: Constraint, dims: int, x: Tensor) -> Any:
    return base.check(x).flatten(-dims).all(-1) if dims else base.check(x)


def independent(base: Constraint, dims: int) -> Constraint:
    test = functools.partial(_holds_throughout, base, dims)
    return _Rule(f"IndependentConstraint({base}, {dims})", test, base.event_dim + dims, base.is_discrete)


def multinomial(total: int) -> Constraint:
    return _Rule(f"Multinomial({total})", lambda x: (x >= 0).all(-1) & (x.sum(-1) <= total), 1, True)


def _is_number(x: Tensor) -> Any:
    """It has a name so that a transform, which holds its domain, can be pickled."""
    return x == x


def _is_cholesky_factor(x: Tensor) -> Any:
    return (x.tril() == x).flatten(-2).all(-1) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(x: Tensor) -> Any:
    symmetric = braze.isclose(x, x.mT, atol=1e-6).flatten(-2).all(-1)
    return symmetric & (braze.linalg.eigvalsh(x.detach()) > 0).all(-1)


real = _Rule("Real()", _is_number)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean = _Rule("Boolean()", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = _Rule("IntegerGreaterThan(lower_bound=0)", lambda x: (x >= 0) & (x % 1 == 0), 0, True)
simplex = _Rule("Simplex()", lambda x: _on_simplex(x), 1)
one_hot = _Rule("OneHot()", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
lower_cholesky = _Rule("LowerCholesky()", _is_cholesky_factor, 2)
positive_definite = _Rule("PositiveDefinite()", _is_positive_definite, 2)
