"""Share an attention kernel's folds among as few sweeps over its inner axis as possible.

A fold of `exp(x - peak)` need not wait for the peak, the largest `x`. It can use the largest so far, and
rescale its total whenever that grows. Factors that are the same along the row then wait until the end.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field

from braze.ir.kernel import Kernel, Scalar, scalars_in_order


@dataclass(frozen=True)
class Rescaling:
    """How a fold runs beside the `peak` that it depends on."""

    peak: Scalar
    difference: Scalar  # The `x - shift` under the exponential.
    # Each multiplication or division that waits, with the operand that stands in for it meanwhile.
    postponed: dict[Scalar, Scalar] = field(default_factory=dict)


def sweeps(kernel: Kernel) -> list[dict[Scalar, Rescaling | None]]:
    """Return each sweep's folds, in an order in which they can be finished."""
    waiting = [x for x in kernel.scalars if x.op == "reduce" or (x.op == "dot" and x.detail in kernel.inner)]
    result = []
    while waiting:
        sweep: dict[Scalar, Rescaling | None] = {}
        unknown = {
            scalar: {x for x in scalars_in_order([scalar]) if x in waiting}
            for scalar in kernel.scalars
            if kernel.level[scalar]
        }
        for fold in waiting:
            needed = unknown.get(fold.operands[0], set())
            if not needed:
                sweep[fold] = None
            elif needed <= sweep.keys() and (fold.op == "dot" or fold.detail == "sum"):
                blocked = {scalar for scalar, folds in unknown.items() if folds}
                if (rescaling := _rescaling(kernel, fold.operands[0], blocked)) is not None:
                    sweep[fold] = rescaling
        result.append(sweep)
        waiting = [fold for fold in waiting if fold not in sweep]
    return result


def _rescaling(kernel: Kernel, scalar: Scalar, blocked: Set[Scalar]) -> Rescaling | None:
    """Follow `scalar` down to an exponential that it is proportional to. `blocked` ones are not known yet."""

    def per_row(x: Scalar) -> bool:
        return kernel.dependence[x].isdisjoint(kernel.inner)

    postponed: dict[Scalar, Scalar] = {}
    narrowed = False
    while scalar.op != "exp":
        paths = [x for x in scalar.operands if x in blocked and not per_row(x)]
        if len(paths) != 1 or not paths[0].dtype.is_floating_point:
            return None
        path, others = paths[0], [x for x in scalar.operands if x is not paths[0]]
        scales = scalar.op == "mul" or (scalar.op == "div" and path is scalar.operands[0])
        if scales and others[0] in blocked:
            postponed[scalar] = path
        elif scales:
            # Before the row's own factors apply, a product with scores could overflow a half type.
            if narrowed and any(x.op == "dot" for x in scalars_in_order(others)):
                return None
        elif scalar.op == "cast" and scalar.dtype.is_floating_point:
            narrowed |= scalar.dtype.is_half
        elif (
            scalar.op != "where"
            or others[0] in blocked
            or (others[1].op, others[1].detail) != ("constant", 0)
        ):
            return None
        scalar = path
    (difference,) = scalar.operands
    if difference.op != "sub" or difference.operands[0] in blocked:
        return None
    x, shift = difference.operands
    peaks = [y for y in scalars_in_order([shift]) if (y.op, y.detail, y.operands) == ("reduce", "max", (x,))]
    found = peaks and peaks[0] in blocked and per_row(shift)
    return Rescaling(peaks[0], difference, postponed) if found else None
