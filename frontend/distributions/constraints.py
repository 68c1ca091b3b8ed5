"""The sets that parameters and samples must lie in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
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

    def __repr__(self) -> str:
        return f"{type(self).__name__.lstrip('_')}()"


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
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Any:
        return _within(value, self.lower_bound, self.upper_bound, self.is_discrete)

    def __repr__(self) -> str:
        return f"{type(self).__name__[1:]}(lower_bound={self.lower_bound}, upper_bound={self.upper_bound})"


class _IntegerInterval(_Interval):
    is_discrete = True


class _HalfOpenInterval(_Interval):
    def check(self, value: Tensor) -> Any:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _Bound(Constraint):
    """A bound may be a tensor, so it is formatted only when shown: that computes it."""

    def __init__(self, text: str, compare: Callable[[Any, Any], Any], bound: Any) -> None:
        self.text, self.compare, self.bound = text, compare, bound

    def check(self, value: Tensor) -> Any:
        return self.compare(value, self.bound)

    def __repr__(self) -> str:
        return self.text.format(self.bound)


class _GreaterThan(_Bound):
    def __init__(self, lower_bound: Any) -> None:
        super().__init__("GreaterThan(lower_bound={})", operator.gt, lower_bound)
        self.lower_bound = lower_bound


class _GreaterThanEq(_Bound):
    def __init__(self, lower_bound: Any) -> None:
        super().__init__("GreaterThanEq(lower_bound={})", operator.ge, lower_bound)
        self.lower_bound = lower_bound


class _LessThan(_Bound):
    def __init__(self, upper_bound: Any) -> None:
        super().__init__("LessThan(upper_bound={})", operator.lt, upper_bound)
        self.upper_bound = upper_bound


def _holds_throughout(base: Constraint, dims: int, x: Tensor) -> Any:
    inside = base.check(x)
    if inside.ndim < dims:
        raise ValueError(f"the value needs at least {base.event_dim + dims} dimensions, but has {x.ndim}")
    return inside.flatten(-dims).all(-1) if dims else inside


class _IndependentConstraint(Constraint):
    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete

    def check(self, value: Tensor) -> Any:
        return _holds_throughout(self.base_constraint, self.reinterpreted_batch_ndims, value)

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """A value must be in the set of every component."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.event_dim, self.is_discrete = base_constraint.event_dim, base_constraint.is_discrete

    def check(self, value: Tensor) -> Any:
        if value.ndim < self.event_dim:
            raise ValueError(f"the value needs at least {self.event_dim} dimensions, but has {value.ndim}")
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Cat(Constraint):
    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise AssertionError(f"{len(self.lengths)} lengths were given for {len(self.cseq)} constraints")
        self.event_dim = max(part.event_dim for part in self.cseq)
        self.is_discrete = any(part.is_discrete for part in self.cseq)

    def check(self, value: Tensor) -> Any:
        pieces = value.narrow(self.dim, 0, sum(self.lengths)).split(self.lengths, self.dim)
        return braze.cat([part.check(piece) for part, piece in zip(self.cseq, pieces)], self.dim)


class _Stack(Constraint):
    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        inner = max(part.event_dim for part in self.cseq)
        self.event_dim = inner + (dim + inner < 0)
        self.is_discrete = any(part.is_discrete for part in self.cseq)

    def check(self, value: Tensor) -> Any:
        pieces = value.unbind(self.dim)
        return braze.stack([part.check(piece) for part, piece in zip(self.cseq, pieces)], self.dim)


class _Dependent(Constraint):
    """Stands for a set that is known only once the parameters are."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._known = {"is_discrete": is_discrete, "event_dim": event_dim}

    def _fact(self, name: str) -> Any:
        if self._known[name] is NotImplemented:
            raise NotImplementedError(f"{name} of a dependent constraint is not known in advance")
        return self._known[name]

    is_discrete: Any = property(lambda self: self._fact("is_discrete"))
    event_dim: Any = property(lambda self: self._fact("event_dim"))

    def _updated(self, facts: dict[str, Any]) -> dict[str, Any]:
        return self._known | {name: fact for name, fact in facts.items() if fact is not NotImplemented}

    def __call__(self, **facts: Any) -> Any:
        return _Dependent(**self._updated(facts))

    def check(self, value: Tensor) -> Any:
        raise ValueError("a dependent constraint cannot be checked")


class _DependentProperty(property, _Dependent):
    """A property on an instance, and a dependent constraint on its class."""

    def __init__(self, fn: Any = None, **facts: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **facts)

    def __call__(self, fn: Any = None, **facts: Any) -> Any:
        return _DependentProperty(fn, **self._updated(facts))


def is_dependent(constraint: Any) -> bool:
    return isinstance(constraint, _Dependent)


def multinomial(total: int) -> Constraint:
    return _Rule(f"Multinomial({total})", lambda x: (x >= 0).all(-1) & (x.sum(-1) <= total), 1, True)


def _is_number(x: Tensor) -> Any:
    """It has a name so that a transform, which holds its domain, can be pickled."""
    return x == x


def _is_cholesky_factor(x: Tensor) -> Any:
    return _is_lower_triangular(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_lower_triangular(x: Tensor) -> Any:
    return (x.tril() == x).flatten(-2).all(-1)


def _is_square(x: Tensor) -> Any:
    return braze.full(x.shape[:-2], x.shape[-2] == x.shape[-1], dtype=braze.bool, device=x.device)


def _is_symmetric(x: Tensor) -> Any:
    if x.shape[-2] != x.shape[-1]:
        return _is_square(x)
    return braze.isclose(x, x.mT, atol=1e-6).flatten(-2).all(-1)


def _is_positive_definite(x: Tensor, compare: Callable[[Any, Any], Any] = operator.gt) -> Any:
    if x.shape[-2] != x.shape[-1]:
        return _is_square(x)
    return _is_symmetric(x) & compare(braze.linalg.eigvalsh(x.detach()), 0).all(-1)


# The registries look a constraint up by its class, so each set that they map onto has its own.
class _Real(Constraint):
    def check(self, value: Tensor) -> Any:
        return _is_number(value)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Any:
        return _on_simplex(value)


class _LowerCholesky(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Any:
        return _is_cholesky_factor(value)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Any:
        tolerance = braze.finfo(value.dtype).eps * value.shape[-1] * 10
        lengths = braze.linalg.vector_norm(value.detach(), dim=-1)
        return super().check(value) & ((lengths - 1).abs() <= tolerance).all(-1)


class _PositiveSemidefinite(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Any:
        return _is_positive_definite(value, operator.ge)


class _PositiveDefinite(_PositiveSemidefinite):
    def check(self, value: Tensor) -> Any:
        return _is_positive_definite(value)


interval = _Interval
integer_interval = _IntegerInterval
half_open_interval = _HalfOpenInterval
greater_than = _GreaterThan
greater_than_eq = _GreaterThanEq
less_than = _LessThan
independent = _IndependentConstraint
cat = _Cat
stack = _Stack
dependent_property = _DependentProperty

dependent = _Dependent()
real: Constraint = _Real()
real_vector: Constraint = independent(real, 1)
positive: Constraint = greater_than(0.0)
nonnegative: Constraint = greater_than_eq(0.0)
unit_interval: Constraint = interval(0.0, 1.0)
boolean = _Rule("Boolean()", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = _Rule("IntegerGreaterThan(lower_bound=0)", lambda x: (x >= 0) & (x % 1 == 0), 0, True)
positive_integer = _Rule("IntegerGreaterThan(lower_bound=1)", lambda x: (x >= 1) & (x % 1 == 0), 0, True)
simplex = _Simplex()
one_hot = _Rule("OneHot()", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
square = _Rule("Square()", _is_square, 2)
symmetric = _Rule("Symmetric()", _is_symmetric, 2)
lower_triangular = _Rule("LowerTriangular()", _is_lower_triangular, 2)
lower_cholesky, corr_cholesky = _LowerCholesky(), _CorrCholesky()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent",
    "dependent_property", "greater_than", "greater_than_eq", "half_open_interval", "independent",
    "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular",
    "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite",
    "positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square", "stack",
    "symmetric", "unit_interval",
]  # fmt: skip
