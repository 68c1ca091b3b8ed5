"""Compare what each kernel writes with the reference evaluator's result from the same inputs.

A right kernel may differ by rounding, and rounding may tip a comparison or be magnified by cancellation. So
where the two differ, the reference runs again with every rounded result nudged, and the kernel may stray
as far as those runs do.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.ir import Value, dtypes
from braze.ir.evaluator import evaluate_node
from braze.ir.kernel import HostStep, Storage
from braze.ir.primitives import elementwise
from braze.ir.symbolic import Expr, evaluate
from braze.ir.value import Kind, in_order
from braze.runtime.stepping import Reader
from braze.runtime.tracing.compilation import Bound

# In units of the last place: how far an operation is typically nudged. Every generated math
# function stays within half of this.
NUDGE = 8
# The runs come in pairs with opposite nudges, so that one of each pair tips whatever rounding could. Nudges
# may cancel by chance, so pairs are added for as long as an element is unexplained.
MOST_PAIRS = 8
MARGIN = 4
SUMMING_KINDS = (Kind.REDUCE, Kind.SCAN, Kind.MATMUL, Kind.SCORES, Kind.ATTENTION, Kind.SCATTER, Kind.MIX)
EXACT = (
    elementwise.WHERE, elementwise.CAST, elementwise.BITCAST, elementwise.neg, elementwise.abs,
    elementwise.maximum, elementwise.minimum, elementwise.floor, elementwise.ceil, elementwise.round,
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Difference:
    position: int  # Of the step.
    value: Value
    count: int  # Of the elements that differ.
    index: tuple[int, ...]  # The first of them.
    actual: Any
    expected: Any


def _concrete(item: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(item, Expr):
        return evaluate(item, sizes)
    if isinstance(item, tuple):
        return tuple(_concrete(part, sizes) for part in item)
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        fields = {x.name: getattr(item, x.name) for x in dataclasses.fields(item)}
        changed = {
            name: _concrete(own, sizes) for name, own in fields.items() if isinstance(own, (tuple, Expr))
        }
        return dataclasses.replace(item, **changed) if changed else item
    return item


def _is_floating(array: NDArray[Any]) -> bool:
    return array.dtype.kind not in "biu"


def _nudged(node: Value, arrays: Sequence[Any], result: Any, noise: np.random.Generator, sign: int) -> Any:
    sums = node.kind in SUMMING_KINDS and node.attributes.get("combine", "sum") in ("sum", "prod")
    if not sums and (node.kind is not Kind.ELEMENTWISE or node.primitive in EXACT):
        return result
    # A sum's error goes with the size of its terms, however small the total is.
    scale = evaluate_node(node, [abs(x) if _is_floating(x) else x for x in arrays]) if sums else result
    terms = max(x.size for x in arrays) if sums else 1

    def moved(exact: NDArray[Any], size: NDArray[Any]) -> NDArray[Any]:
        if not _is_floating(exact):
            return exact
        each = terms / max(exact.size, 1) if node.kind in (Kind.REDUCE, Kind.SCATTER) else 1
        longest = max(each, *(max(x.shape, default=1) for x in arrays)) if sums else 1
        limits = (dtypes.float32 if "results" in node.attributes else node.dtype).float_limits()
        step = (NUDGE + min(math.sqrt(longest) / 4, 64)) * float(limits.eps) * abs(size.astype(np.float64))
        step = np.where(np.isfinite(step), step, 0) * sign * noise.standard_normal(exact.shape)
        return np.asarray(exact + step).astype(exact.dtype)

    return list(map(moved, result, scale)) if "results" in node.attributes else moved(result, scale)


class Comparison:
    """An inspector of one run. It keeps a copy of every buffer, and stops looking at the first difference."""

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self.attribution = bound.compilation.attribution
        self.known: dict[Value, Any] = {}
        self.difference: Difference | None = None
        self.compared = 0  # Kernels.

    def before(self, read: Reader, numbers: Sequence[Any]) -> None:
        graph, schedule = self.bound.compilation.provenance.graph, self.attribution.plan.schedule
        self.known = {x: np.array(number, x.dtype.numpy) for x, number in zip(graph.numbers, numbers)}
        for value, storage in zip(graph.inputs, schedule.inputs):
            content = self._content(storage, read)
            self.known[value] = content.copy() if storage in schedule.donated else content

    def after(self, position: int, read: Reader) -> None:
        step, attribution = self.attribution.plan.steps[position], self.attribution
        if self.difference is not None:
            return
        whole = [x for x in step.writes if x in attribution.values and attribution.writers[x][-1] == position]
        written = [(attribution.values[x], self._content(x, read).copy()) for x in whole]
        if not isinstance(step, HostStep):
            self.compared += 1
            with np.errstate(all="ignore"):
                self.difference = self._first_difference(position, written)
        self.known.update(written)

    def _content(self, storage: Storage, read: Reader) -> NDArray[Any]:
        shape, dim = (
            self.bound.shape(storage),
            self.attribution.notes.fastest.get(self.attribution.values[storage]),
        )
        if dim is None:
            return read(storage).reshape(shape)
        return np.moveaxis(read(storage).reshape([*shape[:dim], *shape[dim + 1 :], shape[dim]]), -1, dim)

    def _reference(self, roots: Sequence[Value], seed: int = 0, sign: int = 0) -> list[NDArray[Any]]:
        found: dict[Value, Any] = {}
        noise, sizes = np.random.default_rng(seed), self.bound.sizes
        for value in in_order(roots, self.known.__contains__):
            if value in self.known:
                found[value] = self.known[value]
                continue
            node, arrays = value, [found[operand] for operand in value.operands]
            if sizes:
                attributes = {name: _concrete(own, sizes) for name, own in value.attributes.items()}
                node = Value(
                    node.primitive, node.operands, _concrete(node.shape, sizes), node.dtype, **attributes
                )
            result = evaluate_node(node, arrays)
            found[value] = _nudged(node, arrays, result, noise, sign) if sign else result
        return [found[root] for root in roots]

    def _first_difference(
        self, position: int, written: list[tuple[Value, NDArray[Any]]]
    ) -> Difference | None:
        roots = [value for value, _ in written]
        others: list[list[NDArray[Any]]] = []
        for number, ((value, actual), expected) in enumerate(zip(written, self._reference(roots))):
            while (wrong := ~_agree(actual, expected, [run[number] for run in others])).any():
                if (seed := len(others) // 2) == MOST_PAIRS:
                    break
                others += [self._reference(roots, seed, sign) for sign in (1, -1)]
            if wrong.any():
                index = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
                return Difference(position, value, int(wrong.sum()), index, actual[index], expected[index])
        return None


def _agree(actual: NDArray[Any], expected: NDArray[Any], others: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
    """Say for each element whether it is as close to `expected` as rounding explains."""
    agree = np.zeros(actual.shape, np.bool_)
    for run in (expected, *others):
        agree |= (actual == run) | ((actual != actual) & (run != run))
    if not _is_floating(actual):
        # If rounding can change an integer at all, as among near ties in argmax, it may give yet another.
        for run in others:
            agree |= run != expected
        return agree
    dtype = dtypes.from_numpy(actual.dtype)
    assert dtype is not None
    limits, wide = dtype.float_limits(), expected.astype(np.float64)
    allowed = (1 if actual.itemsize < 4 else NUDGE) * float(limits.eps) * abs(wide) + float(limits.tiny)
    allowed = np.where(np.isfinite(wide), allowed, 0)
    for run in others:
        moved = abs(run.astype(np.float64) - wide)
        # Rounding that can make a result infinite or NaN can also make it anything between.
        agree |= np.isfinite(run) != np.isfinite(wide)
        allowed = np.fmax(allowed, MARGIN * moved)
    agree |= abs(actual.astype(np.float64) - wide) <= allowed
    return agree
