"""Trace once over symbols, and tell by a quick test which other sizes that trace holds for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from braze.ir import symbolic
from braze.ir.symbolic import Index

Result = TypeVar("Result")
Matcher: TypeAlias = Callable[[tuple[int, ...]], Any]


class Pattern:
    """`sizes` with a symbol at each labelled position whose size is 2 or more. Equal labels share one."""

    def __init__(self, sizes: Sequence[int], labels: Mapping[int, int]) -> None:
        self.scope = symbolic.Scope()
        self.sizes: list[Index] = list(sizes)
        self.sources: dict[str, int] = {}  # Where each symbol's value is read.
        for position, label in sorted(labels.items()):
            if sizes[position] >= 2:
                self.sizes[position] = symbolic.Symbol(f"s{label}", self.scope, sizes[position]).index
                self.sources.setdefault(f"s{label}", position)

    @classmethod
    def of_all(cls, sizes: Sequence[int], smallest: int = 2) -> Pattern:
        return cls(sizes, {position: position for position, size in enumerate(sizes) if size >= smallest})

    def settled(self, trace: Callable[[Sequence[Index]], Result]) -> Result:
        """Trace, and again while what the trace requires, such as `s1 == s0 + 1`, removes symbols."""
        while True:
            self.scope.guards.clear()
            self.scope.equalities.clear()
            result = trace(self.sizes)
            if not self._eliminate():
                return result

    def _eliminate(self) -> bool:
        count, remaining = len(self.sources), list(dict.fromkeys(self.scope.equalities))
        while remaining:
            if solved := symbolic.solve(remaining.pop()):
                replace: Any = {solved[0]: solved[1]}.get
                self.sizes[:] = [symbolic.substitute(size, replace) for size in self.sizes]
                remaining = [symbolic.substitute(equality, replace) for equality in remaining]  # type: ignore[misc]
                del self.sources[solved[0]]
        return len(self.sources) < count

    def matcher(self, result: Any = None) -> Matcher:
        """Return a function from sizes to `result` for those sizes, or to None if the trace does not hold.

        `result` is made of tuples and indices. By default it is the symbols' values.
        """
        conditions = [f"({name} := sizes[{position}]) >= 2" for name, position in self.sources.items()]
        conditions += [*self.scope.guards, f"sizes == {tuple(self.sizes)}"]
        value = _listed(self.sources) if result is None else result
        return compiled("sizes", f"{value} if {' and '.join(conditions)} else None")


def _listed(texts: Iterable[object]) -> str:
    return f"({''.join(f'{text}, ' for text in texts)})"


def compiled(parameters: str, expression: object) -> Callable[..., Any]:
    """Return a function that evaluates indices far more quickly than `evaluate` does.

    The text holds nothing but braze's own symbols and integers.
    """
    function: Callable[..., Any] = eval(f"lambda {parameters}: {expression}", {})
    return function
