"""The plan of one call on its own. All its sizes are symbols, so it is built once and serves any.

A plan is tuned for a class of sizes, never for the sizes that happened to come first. So a call's bits depend
on nothing but the call.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Hashable, Sequence

from braze.ir import Index, Value, symbolic
from braze.ir.graph import Graph
from braze.ir.patterns import Pattern
from braze.ir.primitives.movement import UPDATE
from braze.ir.primitives.views import NARROW
from braze.runtime import locks, plans, rebuilds
from braze.runtime.bounded import Weighed
from braze.runtime.executors import Binder, executor_for
from braze.runtime.lazy import Signature, TensorType
from braze.runtime.selection import Program

CALL_PLAN_BYTES = 96 << 20
VARIANTS_PER_CLASS = 32
# A call on fewer elements than this takes about as long to launch as to run, and one tuning does for it.
SMALL_ELEMENTS, SMALL_HINT = 1 << 15, 64
# In a larger call, sizes below this are constants, as a few rows or channels had better be.
LEAST_SYMBOL = 5


class CallPlan(plans.Variant):
    binder: Binder | None


_plans: Weighed[Hashable, list[CallPlan]] = Weighed(CALL_PLAN_BYTES)
plans.caches.append(_plans)


def program_of(call: Signature, operands: Sequence[TensorType]) -> Program:
    count = len(operands)
    return Program(
        (*[type.stored for type in operands], call, *call.picks),
        (*[()] * count, tuple(range(count)), *[(count,)] * len(call.picks)),
        tuple(range(count + 1, count + 1 + len(call.picks))) or (count,),
        () if call.overwrites is None else (call.overwrites,),
    )


def _typical(size: int) -> int:
    """Return the size that stands for all those within the same power of 8."""
    return size if size < LEAST_SYMBOL else max(4 << ((size - 1).bit_length() - 1) // 3 * 3, 8)


def plan_for(call: Signature, operands: Sequence[TensorType]) -> tuple[CallPlan, tuple[int, ...]]:
    """Return the plan, built if need be, and the values of its symbols."""
    sizes: tuple[int, ...] = ()
    key: tuple[Hashable, ...] = (call.family, call.type.device)
    for type in operands:
        sizes += type.shape
        key += type.stored.family  # type: ignore[operator]
    sizes += call.sizes
    volume = SMALL_ELEMENTS // 2
    if call.elements >= SMALL_ELEMENTS:
        volume = 4 << (max(math.prod(x.shape) for x in (*operands, *call.results)).bit_length() - 1) // 2 * 2
        key += (volume, *map(_typical, sizes))
    for plan in _plans.get(key, ()):
        if (values := plan.match(sizes)) is not None:
            return plan, values
    program, began = program_of(call, operands), time.perf_counter()
    executor = executor_for(program.device)
    with locks.compiling():
        variant = _built(program, sizes, volume)
        plan = CallPlan(variant.plan, variant.pattern, variant.match)
        plan.binder = executor.binder(plan.plan, list(plan.pattern.sources))
    plans.keep(_plans, key, [*_plans.get(key, [])[1 - VARIANTS_PER_CLASS :], plan], plan.plan)
    rebuilds.note(program, began, alone=True)
    return plan, plan.match(sizes)


def _room_left(node: Value) -> Index:
    """A slice must fit, though no trace has had to ask whether it does."""
    dim, part = node.attributes["dim"], node if node.primitive is NARROW else node.operands[1]
    room: Index = node.operands[0].shape[dim] - 1 - (part.shape[dim] - 1) * node.attributes["step"]
    return room


def _within(volume: int, hints: dict[str, int], shapes: Sequence[Sequence[Index]]) -> dict[str, int]:
    """Halve hints, the outer ones first, until no shape holds more than `volume` elements."""
    hints = dict(hints)
    for shape in shapes:
        names = [str(size) for size in shape if str(size) in hints]
        while symbolic.evaluate(symbolic.product(shape), hints) > volume:
            if not (wide := [x for x in names[:-1] if hints[x] > 4] or [x for x in names if hints[x] > 4]):
                break
            hints[max(wide, key=hints.__getitem__)] //= 2
    return hints


def _built(program: Program, sizes: tuple[int, ...], volume: int) -> plans.Variant:
    small = volume < SMALL_ELEMENTS

    def retune(graph: Graph) -> None:
        """Take the class's typical sizes as hints, if the trace holds for them too."""
        hints = pattern.scope.hints
        typical = {name: SMALL_HINT if small else _typical(size) for name, size in hints.items()}
        margins = {x - 2 for node in graph.nodes for x in node.shape if not isinstance(x, int)}
        margins |= {_room_left(node) for node in graph.nodes if node.primitive in (NARROW, UPDATE)}
        shapes, matches = [x.shape for x in (*graph.outputs, *graph.inputs)], pattern.matcher()
        with contextlib.suppress(ZeroDivisionError):
            for own in (_within(volume, typical, shapes), typical):
                fits = matches(tuple([symbolic.evaluate(size, own) for size in pattern.sizes])) is not None
                if fits and all(symbolic.evaluate(margin, own) >= 0 for margin in margins):
                    return hints.update(own)

    for tuning in (retune, None) if executor_for(program.device).takes_symbols else ():
        pattern = Pattern.of_all(sizes, 2 if small else LEAST_SYMBOL)
        try:
            variant = plans.build(program, pattern, tuning)
        except (TypeError, AttributeError):
            if plans.pipeline().verifying:
                raise
            break  # A user's composite may treat its sizes as nothing but ints can be treated.
        # A pass may have made a choice that holds for the typical sizes and not for these.
        if variant.match(sizes) is not None:
            return variant
    return plans.build(program, Pattern(sizes, {}))
