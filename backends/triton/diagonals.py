"""Find a causal mask in an attention kernel: only the tiles on its diagonal need it applied."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from braze.ir.kernel import Kernel, Scalar
from braze.ir.passes.lower import folded
from braze.ir.symbolic import Index, coefficient, same


@dataclass(frozen=True)
class Diagonal:
    """`test` has the value `shown` where `sign * (row - column) + shift` is not negative."""

    test: Scalar
    shown: bool
    sign: int
    shift: Index
    bounds: bool  # Whether nothing is live on the other side.


def _comparisons(scalar: Scalar, wanted: bool, needed: bool) -> Iterator[tuple[Scalar, bool, bool]]:
    """Yield each comparison, the value that helps `scalar` to be `wanted`, and whether it must have it."""
    if scalar.op == "bitwise_not":
        yield from _comparisons(scalar.operands[0], not wanted, needed)
    elif scalar.op in ("bitwise_and", "bitwise_or"):
        for operand in scalar.operands:
            yield from _comparisons(operand, wanted, needed and wanted == (scalar.op == "bitwise_and"))
    elif scalar.op in ("le", "lt"):
        yield scalar, wanted, needed


def diagonal_of(kernel: Kernel, live: Scalar) -> Diagonal | None:
    row, column = kernel.axes[-2:]
    for test, shown, needed in _comparisons(live, True, True):
        low, high = map(folded, test.operands)
        if low is None or high is None:
            continue
        margin = high - low - (test.op == "lt")
        margin = margin if shown else -margin - 1
        for sign in (1, -1):
            shift = margin - sign * (row.index - column.index)
            if same(coefficient(margin, row), sign) and not kernel.axes_of(shift):
                return Diagonal(test, shown, sign, shift, needed)
    return None
