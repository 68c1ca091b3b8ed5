"""The cache of fused plans. Sizes that are seen to change become symbols, so that one plan serves all."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from braze.ir import Index, Value
from braze.ir.attention_regions import head_widths
from braze.ir.graph import Graph
from braze.ir.patterns import Matcher, Pattern
from braze.ir.primitives import markers, sources
from braze.ir.printer import graph_text
from braze.runtime import locks, rebuilds, settings
from braze.runtime.bounded import Weighed
from braze.runtime.executors import Launch, Plan, executor_for
from braze.runtime.fingerprints import graph_fingerprint, program_fingerprint
from braze.runtime.lazy import Signature
from braze.runtime.selection import Program


@functools.cache
def pipeline() -> Any:
    """Return the passes' driver. It loads only now, which keeps `import braze` quick."""
    from braze.ir.passes import pipeline as driver

    driver.verifying = driver.verifying or settings.debug_level > 0
    return driver


PLAN_BYTES = 256 << 20
PLANS_PER_FAMILY = 16
# Tiling is chosen for the sizes that a plan was built with. It serves sizes within this factor of
# those, and all sizes up to SMALL_SIZE count as alike.
SIZE_SPREAD = 16
SMALL_SIZE = 256
# A large product loses a quarter of its speed to blocks that were cut for a small one.
LARGE_PRODUCT_BYTES, LARGE_PRODUCT_SPREAD = 1 << 20, 2


def recorded_graph(program: Program, sizes: Sequence[Index] | None = None) -> Graph:
    """Return the program as a graph of calls. With symbolic `sizes`, it is fit only for inlining."""
    remaining = iter(sizes_of(program) if sizes is None else sizes)
    values: list[Value] = []
    inputs: list[Value] = []
    numbers: list[Value] = []
    for origin, (signature, positions) in enumerate(zip(program.signatures, program.operands)):
        operands = [values[position] for position in positions]
        own_sizes = [next(remaining) for _ in signature.sizes]
        if signature.stored:
            value = sources.parameter(own_sizes, signature.type.dtype)
            inputs.append(value)
        elif signature.position is not None:
            value = markers.pick(operands[0], signature.position)
        else:
            own_numbers = [sources.number(dtype) for dtype in signature.number_types]
            numbers += own_numbers
            for weight in (operands[position] for position in signature.weights):
                weight.attributes["is_weight"] = True
            value = _call(signature, operands, own_numbers, own_sizes, origin)
        values.append(value)
    return Graph(inputs, numbers, [values[position] for position in program.outputs])


def _call(
    signature: Signature, operands: list[Value], numbers: list[Value], sizes: list[Index], origin: int
) -> Value:
    def callee(arguments: list[Value]) -> list[Value]:
        assert signature.expand is not None
        return signature.expand(arguments[: len(operands)], arguments[len(operands) :], sizes)

    attributes = {"name": signature.name, "callee": callee, "origin": origin, "fallible": signature.fallible}
    if signature.picks:
        attributes["results"] = tuple((result.shape, result.dtype) for result in signature.results)
    return Value(markers.CALL, operands + numbers, signature.type.shape, signature.type.dtype, **attributes)


def sizes_of(program: Program) -> tuple[int, ...]:
    return tuple([size for signature in program.signatures for size in signature.sizes])


@dataclass
class Variant:
    """A plan, and the sizes that it serves."""

    plan: Plan
    pattern: Pattern
    match: Matcher

    def values(self, sizes: tuple[int, ...]) -> dict[str, int] | None:
        """Return the symbols' values for some sizes, or None if the plan does not hold for them."""
        found = self.match(sizes)
        return None if found is None else dict(zip(self.pattern.sources, found))

    def suits(self, values: dict[str, int], spread: int) -> bool:
        for name, value in values.items():
            typical = max(self.pattern.scope.hints[name], SMALL_SIZE)
            too_small = typical > SMALL_SIZE and max(value, SMALL_SIZE // 4) * spread <= typical
            if too_small or value >= typical * spread:
                return False
        return True


@dataclass
class Family:
    """The plans of programs that differ only in their sizes."""

    variants: list[Variant] = field(default_factory=list)
    first_sizes: tuple[int, ...] = ()
    varied: set[int] = field(default_factory=set)
    # Positions with one label have always held equal sizes, and share a symbol.
    labels: Sequence[int] = ()

    def observe(self, sizes: tuple[int, ...]) -> None:
        if not self.variants:
            self.first_sizes, self.labels = sizes, [0] * len(sizes)
        self.varied.update(
            position for position, size in enumerate(sizes) if size != self.first_sizes[position]
        )
        relabelled: dict[tuple[int, int], int] = {}
        self.labels = [relabelled.setdefault(pair, len(relabelled)) for pair in zip(self.labels, sizes)]


_families: Weighed[Hashable, Family] = Weighed(PLAN_BYTES)
# What an executor has built on the way to its plans, and must drop with them.
caches: list[dict[Any, Any]] = []
# The launches that keep plans alive, and so must go when any plan does.
bindings: list[dict[Any, Any]] = []


def clear() -> None:
    for cache in (*caches, *bindings, _families):
        cache.clear()
    rebuilds.forget()


def keep(cache: Weighed[Any, Any], key: Hashable, entry: object, plan: Plan) -> None:
    if cache.add(key, entry, plan.footprint):
        for launches in bindings:
            launches.clear()


def launch_for(program: Program) -> Launch:
    variant, values = variant_for(program)
    return variant.plan.bind(values)


def _key(program: Program) -> Hashable:
    families = tuple([signature.family for signature in program.signatures])
    return program.device, families, program.operands, program.outputs, program.donated, program.extensions


def found_for(program: Program) -> tuple[Variant, dict[str, int]] | None:
    """Return the plan for a program and the values of its symbols, if it has been built."""
    if (family := _families.get(_key(program))) is None:
        return None
    sizes = sizes_of(program)
    large = any(x.multiplies and x.type.nbytes >= LARGE_PRODUCT_BYTES for x in program.signatures)
    for variant in family.variants:
        values = variant.values(sizes)
        if values is not None and variant.suits(values, LARGE_PRODUCT_SPREAD if large else SIZE_SPREAD):
            return variant, values
    return None


def variant_for(program: Program) -> tuple[Variant, dict[str, int]]:
    """Return the plan for a program, built if need be, and the values of its symbols."""
    if (found := found_for(program)) is not None:
        return found
    key, sizes, began = _key(program), sizes_of(program), time.perf_counter()
    family = _families.get(key) or Family()
    family.observe(sizes)
    # A user's pass sees plain sizes.
    takes_symbols = executor_for(program.device).takes_symbols and not program.extensions
    pattern = Pattern(sizes, {x: family.labels[x] for x in family.varied} if takes_symbols else {})
    with locks.compiling():
        variant = build(program, pattern)
    family.variants = [*family.variants[1 - PLANS_PER_FAMILY :], variant]
    keep(_families, key, family, variant.plan)
    rebuilds.note(program, began)
    return variant, variant.values(sizes) or {}


def build(program: Program, pattern: Pattern, retune: Callable[[Graph], None] | None = None) -> Variant:
    """`retune` may change the pattern's hints, once the trace has made its choices."""
    executor = executor_for(program.device)

    def trace(sizes: Sequence[Index]) -> Graph:
        graph: Graph = pipeline().simplified(recorded_graph(program, sizes), program.extensions)
        for width in head_widths(graph) if pattern.sources else ():
            int(width)  # This leaves an equality in the scope.
        return graph

    def plan() -> Plan:
        own = graph or pattern.settled(trace)
        if settings.debug_level >= 2:
            print(graph_text(own), file=sys.stderr)
        return executor.plan(own, program.donated)

    graph = pattern.settled(trace) if pattern.sources else None
    if graph is not None and retune is not None:
        retune(graph)
    name = None
    # A user's pass has no name that another process would know.
    if executor.keeps_plans and not program.extensions and settings.debug_level < 2:
        name = program_fingerprint(program) if graph is None else graph_fingerprint(graph, pattern, program)
    built = plan() if name is None else executor.kept_plan(name, plan, pattern.scope.guards)
    settings.counters.plans_built += 1
    return Variant(built, pattern, pattern.matcher())
