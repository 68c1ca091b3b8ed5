"""The plan cache. Sizes that are seen to change become symbols, so that one plan serves them all."""

from __future__ import annotations

import functools
import gc
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from braze.ir import Index, Value, symbolic
from braze.ir.attention_regions import head_widths
from braze.ir.graph import Graph
from braze.ir.passes import pipeline
from braze.ir.primitives import markers, sources
from braze.ir.printer import graph_text
from braze.runtime import rebuilds, settings
from braze.runtime.executors import Launch, Plan, executor_for
from braze.runtime.fingerprints import fingerprint
from braze.runtime.lazy import Signature
from braze.runtime.selection import Program

pipeline.verifying = settings.debug_level > 0

CACHED_FAMILIES = 1024
PLANS_PER_FAMILY = 16
# Tiling is chosen for the sizes that a plan was built with. It serves sizes within this factor of
# those, and all sizes up to SMALL_SIZE count as alike.
SIZE_SPREAD = 16
SMALL_SIZE = 256
# A large product loses a quarter of its speed to blocks that were cut for a small one.
LARGE_PRODUCT_BYTES, LARGE_PRODUCT_SPREAD = 1 << 20, 2
# A program with fewer nodes builds about as quickly as it would load from disk.
KEPT_NODES = 16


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
    """A plan, and a function that gives its symbols' values for some sizes, or None if they do not fit."""

    plan: Plan
    match: Callable[[Sequence[int], int], dict[str, int] | None]
    pattern: Sequence[Index]  # The sizes that it was built for.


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


@functools.lru_cache(CACHED_FAMILIES)
def _family(key: Hashable) -> Family:
    return Family()


# What an executor has built on the way to its plans, and must drop with them.
caches: list[dict[Any, Any]] = []


def clear() -> None:
    for cache in caches:
        cache.clear()
    _family.cache_clear()
    rebuilds.forget()


def launch_for(program: Program) -> Launch:
    variant, values = variant_for(program)
    return variant.plan.bind(values)


def variant_for(program: Program) -> tuple[Variant, dict[str, int]]:
    """Return the plan for a program, built if need be, and the values of its symbols."""
    families = tuple(signature.family for signature in program.signatures)
    wiring = (program.operands, program.outputs, program.donated)
    family = _family((program.device, families, *wiring, program.extensions))
    sizes = sizes_of(program)
    large = any(x.multiplies and x.type.nbytes >= LARGE_PRODUCT_BYTES for x in program.signatures)
    spread = LARGE_PRODUCT_SPREAD if large else SIZE_SPREAD
    for variant in family.variants:
        if (values := variant.match(sizes, spread)) is not None:
            return variant, values
    family.observe(sizes)
    began = time.perf_counter()
    collecting = gc.isenabled()
    gc.disable()  # Building makes many objects that stay alive: collections would add a fifth to its time.
    try:
        variant, values = _build(program, family, sizes)
    finally:
        if collecting:
            gc.enable()
    family.variants = [*family.variants[1 - PLANS_PER_FAMILY :], variant]
    settings.counters.plans_built += 1
    rebuilds.note(program, began)
    return variant, values


def _build(program: Program, family: Family, sizes: tuple[int, ...]) -> tuple[Variant, dict[str, int]]:
    executor = executor_for(program.device)
    scope = symbolic.Scope()
    pattern: list[Index] = list(sizes)
    sources_of: dict[str, int] = {}
    # A user's pass sees plain sizes, and its results have no name that another process would know.
    extensions = program.extensions
    for position in sorted(family.varied) if executor.takes_symbols and not extensions else ():
        if sizes[position] >= 2:
            symbol = f"s{family.labels[position]}"
            pattern[position] = symbolic.Symbol(symbol, scope, sizes[position]).index
            sources_of.setdefault(symbol, position)

    def build() -> Plan:
        while True:
            scope.guards.clear()
            scope.equalities.clear()
            graph = pipeline.simplified(recorded_graph(program, pattern), extensions)
            for width in head_widths(graph) if sources_of else ():
                int(width)  # This leaves an equality in the scope.
            if not _eliminate(scope.equalities, pattern, sources_of):
                break
        if settings.debug_level >= 2:
            print(graph_text(graph), file=sys.stderr)
        return executor.plan(graph, program.donated)

    # A plan over symbols depends on the sizes that came before it, so only its kernels are kept on disk.
    kept = executor.keeps_plans and not (sources_of or extensions) and len(program.signatures) >= KEPT_NODES
    name = fingerprint(program) if kept and settings.debug_level < 2 else None
    plan = build() if name is None else executor.kept_plan(name, build)
    values = {name: sizes[position] for name, position in sources_of.items()}
    return Variant(plan, _matcher(pattern, sources_of, scope), pattern), values


def _eliminate(equalities: Sequence[Index], pattern: list[Index], sources_of: dict[str, int]) -> bool:
    """Use what the calls required, such as `s1 == s0 + 1`, to write some symbols in terms of the rest."""
    count, remaining = len(sources_of), list(dict.fromkeys(equalities))
    while remaining:
        if solved := symbolic.solve(remaining.pop()):
            replace = {solved[0]: solved[1]}.get
            pattern[:] = [symbolic.substitute(size, replace) for size in pattern]  # type: ignore[arg-type]
            remaining = [symbolic.substitute(equality, replace) for equality in remaining]  # type: ignore[arg-type]
            del sources_of[solved[0]]
    return len(sources_of) < count


def _matcher(
    pattern: Sequence[Index], sources_of: dict[str, int], scope: symbolic.Scope
) -> Callable[[Sequence[int], int], dict[str, int] | None]:
    if not sources_of:
        return lambda sizes, spread: {} if list(sizes) == pattern else None
    conditions = []
    for name in sources_of:
        typical = max(scope.hints[name], SMALL_SIZE)
        conditions.append(f"{name} >= 2 and {name} < {typical} * spread")
        if typical > SMALL_SIZE:
            conditions.append(f"max({name}, {SMALL_SIZE // 4}) * spread > {typical}")
    # The text holds nothing but braze's own symbols and integers.
    conditions += [*scope.guards, f"tuple(sizes) == ({''.join(f'{size}, ' for size in pattern)})"]
    test = compile(" and ".join(conditions), "<guards>", "eval")

    def match(sizes: Sequence[int], spread: int) -> dict[str, int] | None:
        values = {name: sizes[position] for name, position in sources_of.items()}
        return values if eval(test, {"sizes": sizes, "spread": spread}, values) else None

    return match
