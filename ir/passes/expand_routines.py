"""For a backend with no routines: write loops and sorts out, and run the rest on the host.

Needs a simplified graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from braze.ir import dtypes
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.loops import LOOP, unrolled
from braze.ir.passes.parallel_routines import compacted, ordered
from braze.ir.passes.simplify import simplify
from braze.ir.primitives.markers import host
from braze.ir.primitives.movement import gather_along
from braze.ir.primitives.routines import COMPACT, ORDER, RANKED
from braze.ir.primitives.sources import full
from braze.ir.value import Kind, Value


def expand_routines(graph: Graph, hardware: Hardware) -> Graph:
    routines = [] if hardware.has_routines else [node for node in graph.nodes if node.kind is Kind.ROUTINE]
    for node in routines:
        results = _expanded(node)
        for pick in graph.users(node):
            graph.replace(pick, results[pick.attributes["position"]])
    return simplify(graph) if routines else graph


def _expanded(node: Value) -> Sequence[Value]:
    if node.primitive is LOOP:
        return unrolled(node)
    first, (shape, _) = node.operands[0], node.attributes["results"][0]
    if node.primitive is ORDER:
        return [ordered(first, shape[1])]
    if node.primitive is RANKED:
        return [gather_along(ordered(first, first.shape[1]), 1, node.operands[1])]
    return compacted(first, shape[0]) if node.primitive is COMPACT else _on_host(node)


def _on_host(node: Value) -> list[Value]:
    types, count = node.attributes["results"], len(node.operands)
    # A host step must read the sizes that may change from its arguments.
    changing = [size for shape, _ in types for size in shape if not isinstance(size, int)]
    bare = node.twin(())

    def run(*arrays: Any) -> Any:
        sizes, own = iter(arrays[count:]), bare.twin(())
        shapes = [tuple(x if isinstance(x, int) else int(next(sizes)) for x in shape) for shape, _ in types]
        own.attributes["results"] = [(shape, dtype) for shape, (_, dtype) in zip(shapes, types)]
        return own.primitive.reference(own, *arrays[:count])  # type: ignore[misc]

    sizes = [full((), size, dtypes.int64) for size in changing]
    return host(node.primitive.name, run, [*node.operands, *sizes], types)
