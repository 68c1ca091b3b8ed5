"""Integer expressions, for both changing sizes and loop indices.

An `Index` is an int or a polynomial over atoms. The remainder is written `x - d * (x // d)`, so
splitting an offset into coordinates and joining them again cancels by plain algebra.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, Union

Index: TypeAlias = Union[int, "Expr"]
Shape: TypeAlias = tuple[Index, ...]
Monomial: TypeAlias = tuple["Atom", ...]


class Atom(str):
    """An unknown. Its text is its identity, which keeps hashing and ordering cheap and repeatable."""

    low: Index | None = 0
    high: Index | None = None
    varies = False  # True if it changes within a kernel, False if it is fixed by the sizes.
    parts: tuple[Index, ...] = ()

    @property
    def index(self) -> Expr:  # type: ignore[override]
        return Expr({(self,): 1})

    def rebuilt(self, parts: Sequence[Index]) -> Index:
        return self.index


class Scope:
    """The symbols of one plan, and what was assumed about them while it was built."""

    def __init__(self) -> None:
        self.hints: dict[str, int] = {}
        self.guards: dict[str, None] = {}
        self.equalities: list[Expr] = []


class Symbol(Atom):
    """A size known only at run time. It is at least 2: sizes 0 and 1 stay concrete."""

    low = 2
    scope: Scope

    def __new__(cls, name: str, scope: Scope, hint: int) -> Symbol:
        self = super().__new__(cls, name)
        self.scope = scope
        scope.hints[name] = hint
        return self


class Axis(Atom):
    """A loop variable that runs from 0 to `extent - 1`."""

    varies = True
    extent: Index

    def __new__(cls, name: str, extent: Index) -> Axis:
        self = super().__new__(cls, name)
        self.extent = extent
        self.high = upper(extent - 1)
        return self


class Quotient(Atom):
    """Floor division by a positive size."""

    def __new__(cls, numerator: Index, denominator: Index) -> Quotient:
        self = super().__new__(cls, f"(({numerator})//({denominator}))")
        self.parts = (numerator, denominator)
        self.varies = varies(numerator)
        smallest = least(numerator)
        if smallest is None or smallest < 0:
            self.low = smallest
        elif isinstance(denominator, int):
            self.low = smallest // denominator
        if self.varies and (largest := upper(numerator)) is not None:
            self.high = floordiv(largest, denominator)
        return self

    def rebuilt(self, parts: Sequence[Index]) -> Index:
        return floordiv(*parts)


class Minimum(Atom):
    def __new__(cls, first: Index, second: Index) -> Minimum:
        self = super().__new__(cls, f"min({first}, {second})")
        self.parts = (first, second)
        self.varies = varies(first) or varies(second)
        one, other = least(first), least(second)
        self.low = None if one is None or other is None else min(one, other)
        self.high = upper(second if varies(first) or isinstance(second, int) else first)
        return self

    def rebuilt(self, parts: Sequence[Index]) -> Index:
        return minimum(*parts)


class Expr:
    """A polynomial with integer coefficients that is not a constant.

    Comparing sizes answers for the sizes at hand and records a guard, so code over shapes reads the
    same for ints and symbols. Use `same` and `nonnegative` to ask what holds for every size.
    """

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = 0

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        pieces = []
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (not term[0], term[0])):
            words = ([] if abs(factor) == 1 and monomial else [str(abs(factor))]) + list(monomial)
            pieces.append(("- " if factor < 0 else "+ ") + "*".join(words))
        return " ".join(pieces).removeprefix("+ ")

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, (int, Expr)):
            return NotImplemented
        if type(other) is int and other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Index) -> Index:
        if not isinstance(other, (int, Expr)):
            return NotImplemented
        if isinstance(other, int):
            return self if other == 1 else from_terms({key: x * other for key, x in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for right, scale in terms_of(other).items():
            for left, factor in self.terms.items():
                monomial = tuple(sorted(left + right)) if right else left
                terms[monomial] = terms.get(monomial, 0) + factor * scale
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other if isinstance(other, (int, Expr)) else NotImplemented

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floordiv(other, self)

    def __mod__(self, other: Index) -> Index:
        return self - other * floordiv(self, other)

    def __rmod__(self, other: Index) -> Index:
        return other - self * floordiv(other, self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (int, Expr)):
            return False
        if same(self, other):
            return True
        gap = self - other
        if isinstance(gap, int) or varies(gap) or nonnegative(gap - 1) or nonnegative(-gap - 1):
            return False
        equal = hint(gap) == 0
        scope = gap.scope()
        scope.guards[f"{gap} {'==' if equal else '!='} 0"] = None
        if equal:
            scope.equalities.append(gap)
        return equal

    def __ge__(self, other: Index) -> bool:
        return _decide_nonnegative(self - other) if isinstance(other, (int, Expr)) else NotImplemented

    def __le__(self, other: Index) -> bool:
        return _decide_nonnegative(other - self) if isinstance(other, (int, Expr)) else NotImplemented

    def __gt__(self, other: Index) -> bool:
        return self >= other + 1 if isinstance(other, (int, Expr)) else NotImplemented

    def __lt__(self, other: Index) -> bool:
        return self <= other - 1 if isinstance(other, (int, Expr)) else NotImplemented

    def __bool__(self) -> bool:
        return self != 0

    def __abs__(self) -> Index:
        return self if self >= 0 else -self

    def __index__(self) -> int:
        """Fix the size to its present value. Correct, but every other value needs a new plan."""
        value = hint(self)
        self.__eq__(value)
        return value

    def __truediv__(self, other: Any) -> float:
        return int(self) / float(other) if isinstance(other, (int, float, Expr)) else NotImplemented

    def __rtruediv__(self, other: float) -> float:
        return other / int(self)

    def scope(self) -> Scope:
        return next(atom.scope for atom in atoms(self) if isinstance(atom, Symbol))


def _decide_nonnegative(index: Index) -> bool:
    if isinstance(index, int):
        return index >= 0
    if nonnegative(index) or nonnegative(-index - 1):
        return nonnegative(index)
    holds = hint(index) >= 0
    index.scope().guards[f"{index} {'>=' if holds else '<'} 0"] = None
    return holds


def terms_of(index: Index) -> Mapping[Monomial, int]:
    return index.terms if isinstance(index, Expr) else {(): index} if index else {}


def from_terms(terms: dict[Monomial, int]) -> Index:
    kept = (
        {monomial: factor for monomial, factor in terms.items() if factor} if 0 in terms.values() else terms
    )
    return Expr(kept) if len(kept) > (() in kept) else kept.get((), 0)


def same(first: Index, second: Index) -> bool:
    """Whether two indices are equal for all sizes, as far as their form shows."""
    if type(first) is Expr:
        return type(second) is Expr and first.terms == second.terms
    return type(second) is not Expr and first == second


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = result * factor
    return result


def atoms(index: Index) -> Iterator[Atom]:
    """Yield every atom, nested ones too."""
    for monomial in terms_of(index):
        for atom in monomial:
            yield atom
            for part in atom.parts:
                yield from atoms(part)


def varies(index: Index) -> bool:
    for monomial in terms_of(index):
        for atom in monomial:
            if atom.varies:
                return True
    return False


def substitute(index: Index, replace: Callable[[Atom], Index | None]) -> Index:
    """Rebuild `index`, asking `replace` for each atom that has no parts; None keeps the atom."""
    if isinstance(index, int):
        return index
    total: Index = 0
    for monomial, factor in index.terms.items():
        term: Index = factor
        for atom in monomial:
            new = atom.rebuilt([substitute(p, replace) for p in atom.parts]) if atom.parts else replace(atom)
            term = term * (atom.index if new is None else new)
        total = total + term
    return total


def evaluate(index: Index, values: Mapping[str, int]) -> int:
    if isinstance(index, int):
        return index
    total = 0
    for monomial, factor in index.terms.items():
        for atom in monomial:
            if atom.parts:
                factor *= int(atom.rebuilt([evaluate(part, values) for part in atom.parts]))
            else:
                factor *= values[atom]
        total += factor
    return total


def hint(size: Index) -> int:
    """Return a size's present value without a guard. Only choices that affect speed may use it."""
    if isinstance(size, int):
        return size
    if varies(size):
        # As symbols, the sizes might have no known sign, and then their product with an axis has no bound.
        largest = upper(substitute(size, lambda atom: None if atom.varies else hint(atom.index)))
        assert largest is not None
        return hint(largest)
    return evaluate(size, size.scope().hints)


def _extreme(index: Index, highest: bool) -> Index | None:
    total: Index = 0
    for monomial, factor in terms_of(index).items():
        term: Index = factor
        signed = len(monomial) > 1 and any(atom.varies for atom in monomial)
        for atom in monomial:
            if signed and (atom.low is None or not nonnegative(atom.low)):
                return None
            limit = (atom.high if (factor > 0) == highest else atom.low) if atom.varies else atom.index
            if limit is None:
                return None
            term = term * limit
        total = total + term
    return total


def upper(index: Index) -> Index | None:
    """Return a bound from above in terms of sizes alone, if one is known."""
    return index if isinstance(index, int) else _extreme(index, True)


def least(index: Index) -> int | None:
    """Return a constant bound from below, if one is known."""
    lowest = _extreme(index, False) if type(index) is Expr and varies(index) else index
    if not isinstance(lowest, Expr):
        return lowest
    # Most questions are about one product of symbols and a constant, and this answers them at once.
    longest = max(lowest.terms, key=len)
    if lowest.terms[longest] < 0:
        return None
    if len(lowest.terms) == 1 + (() in lowest.terms) and all([type(atom) is Symbol for atom in longest]):
        return (lowest.terms[longest] << len(longest)) + lowest.terms.get((), 0)
    # Count each size from its own minimum: the polynomial then only grows if no coefficient is negative.
    shifted: Index = 0
    for monomial, factor in lowest.terms.items():
        term: Index = factor
        for atom in monomial:
            if atom.low is None:
                return None
            term = term * (atom.index + atom.low)
        shifted = shifted + term
    terms = terms_of(shifted)
    return None if any(factor < 0 for monomial, factor in terms.items() if monomial) else terms.get((), 0)


def nonnegative(index: Index) -> bool:
    lowest = least(index)
    return lowest is not None and lowest >= 0


def _long_division(numerator: Index, denominator: Index) -> tuple[Index, Index]:
    """Return (q, r) with numerator = q * denominator + r, moving every whole multiple into q."""
    if isinstance(denominator, int):
        terms = terms_of(numerator).items()
        whole = {key: factor // denominator for key, factor in terms if not key or factor % denominator == 0}
        exact = from_terms(whole)
        return exact, numerator - exact * denominator
    leading, scale = max(denominator.terms.items(), key=lambda term: (len(term[0]), term[0]))
    quotient: Index = 0
    while True:
        for monomial, factor in terms_of(numerator).items():
            if factor % scale == 0 and all(monomial.count(x) >= leading.count(x) for x in leading):
                rest = list(monomial)
                for atom in leading:
                    rest.remove(atom)
                step = from_terms({tuple(rest): factor // scale})
                quotient, numerator = quotient + step, numerator - step * denominator
                break
        else:
            return quotient, numerator


def exact_quotient(numerator: Index, denominator: Index) -> Index | None:
    quotient, remainder = _long_division(numerator, denominator)
    return quotient if same(remainder, 0) else None


def _common_factors(remainder: Index, denominator: Index) -> list[Index]:
    """Return the divisors of `denominator` that scale some term of `remainder`, largest first."""
    found: list[Index] = []
    constant = math.gcd(*terms_of(denominator).values())
    for monomial, factor in terms_of(remainder).items():
        if monomial:
            sizes = tuple(atom for atom in monomial if not atom.varies)
            for candidate in (from_terms({sizes: math.gcd(factor, constant)}), math.gcd(factor, constant)):
                if not same(candidate, 1) and exact_quotient(denominator, candidate) is not None:
                    found.append(candidate)
    return sorted(found, key=lambda factor: -hint(factor))


def floordiv(numerator: Index, denominator: Index) -> Index:
    """Divide by a positive size, using the range of each atom to drop what cannot carry."""
    if isinstance(denominator, int):
        if isinstance(numerator, int):
            return numerator // denominator
        if denominator < 0:
            return floordiv(-numerator, -denominator)
    quotient, remainder = _long_division(numerator, denominator)
    if nonnegative(remainder) and nonnegative(denominator - 1 - remainder):
        return quotient
    if nonnegative(-1 - remainder) and nonnegative(denominator + remainder):
        return quotient - 1
    for factor in _common_factors(remainder, denominator):
        high, low = _long_division(remainder, factor)
        smaller = exact_quotient(denominator, factor)
        if smaller is not None and nonnegative(low) and nonnegative(factor - 1 - low):
            return quotient + floordiv(high, smaller)
    for monomial, scale in terms_of(remainder).items():
        if scale == 1 and len(monomial) == 1 and isinstance(inner := monomial[0], Quotient):
            top, bottom = inner.parts
            return quotient + floordiv(top + (remainder - inner.index) * bottom, bottom * denominator)
    if not nonnegative(remainder) and nonnegative(numerator):
        return Quotient(numerator, denominator).index
    return quotient + Quotient(remainder, denominator).index


def ceildiv(numerator: Index, denominator: Index) -> Index:
    return (numerator + denominator - 1) // denominator


def minimum(first: Index, second: Index) -> Index:
    if nonnegative(second - first):
        return first
    return second if nonnegative(first - second) else Minimum(first, second).index


def maximum(first: Index, second: Index) -> Index:
    return first + second - minimum(first, second)


def ravel(coordinates: Sequence[Index], shape: Shape) -> Index:
    offset: Index = 0
    for coordinate, extent in zip(coordinates, shape):
        offset = offset * extent + coordinate
    return offset


def unravel(offset: Index, shape: Shape) -> tuple[Index, ...]:
    """Return the row-major coordinates of an offset that lies within `shape`."""
    coordinates: list[Index] = []
    for position in range(len(shape) - 1, 0, -1):
        above = floordiv(offset, shape[position])
        coordinates.append(offset - above * shape[position])
        offset = above
    return (offset, *reversed(coordinates)) if shape else ()


def coefficient(index: Index, atom: Atom) -> Index:
    """Return the factor of `atom` among the terms that hold it directly."""
    terms = terms_of(index).items()
    return from_terms({tuple(a for a in key if a != atom): f for key, f in terms if key.count(atom) == 1})


def solve(equality: Index) -> tuple[Symbol, Index] | None:
    """Rewrite `equality == 0` as one symbol in terms of the others, preferring the largest symbol."""
    symbols = {atom: None for atom in atoms(equality) if isinstance(atom, Symbol)}
    for symbol in sorted(symbols, key=lambda atom: (-atom.scope.hints[atom], atom)):
        factor = coefficient(equality, symbol)
        rest = factor * symbol.index - equality
        # A factor that is itself zero, as in `batch * (area - 20) == 0`, says nothing about the symbol.
        if hint(factor) != 0 and symbol not in atoms(rest) and symbol not in atoms(factor):
            solution = exact_quotient(rest, factor)
            if solution is not None:
                return symbol, solution
    return None
