"""Follow a graph through the passes, to learn which recorded call each value comes from.

No pass need know of this. A value that is rebuilt on new operands keeps its lineage, and one that a pass
makes afresh takes the lineage of what it replaced.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from braze.ir.graph import Graph
from braze.ir.primitives.markers import CALL
from braze.ir.value import Kind, Value, in_order

# Positions of calls in the recorded program.
Calls: TypeAlias = frozenset[int]
NO_CALLS: Calls = frozenset()
# Equal ones of these are merged across calls, so they say nothing of where work comes from.
SHARED_KINDS = (Kind.SOURCE, Kind.VIEW, Kind.MARKER)


@dataclass(frozen=True)
class Lineage:
    calls: Calls
    ancestor: Value  # What the value was before the pass that is running.
    name: str | None = None


def _tagging(callee: Callable[[list[Value]], list[Value]], call: int) -> Callable[[list[Value]], list[Value]]:
    def tagged(operands: list[Value]) -> list[Value]:
        results, given = callee(operands), set(operands)
        for node in in_order(results, given.__contains__):
            if node not in given:
                node.lineage = Lineage(frozenset([call]), node)
        return results

    return tagged


class Provenance:
    """Make one for a recorded graph before it is inlined, then `follow` the result of each graph pass."""

    def __init__(self, recorded: Graph) -> None:
        for node in recorded.nodes:
            if node.primitive is CALL:
                node.attributes["callee"] = _tagging(node.attributes["callee"], node.attributes["origin"])
        self.graph = recorded
        self.calls: dict[Value, Calls] = {}
        # A value keeps its name from pass to pass, so that listings differ only where the graphs do.
        self.names: dict[Value, str] = {}
        self._serials = itertools.count()

    def follow(self, graph: Graph) -> None:
        self.calls = self._calls_in(graph)
        self.names = {node: f"in{position}" for position, node in enumerate(graph.inputs)}
        self.names |= {node: f"number{position}" for position, node in enumerate(graph.numbers)}
        # Of the values that together replace one, the last takes its name.
        heirs = {node.lineage.name: node for node in graph.nodes if node.lineage and node not in self.names}
        given = {None, *self.names.values()}
        self.names |= {node: name for name, node in heirs.items() if name not in given}
        self.names |= {node: f"%{next(self._serials)}" for node in graph.nodes if node not in self.names}
        for node in graph.nodes:
            node.lineage = Lineage(self.calls[node], node, self.names[node])
        self.graph = graph

    def _calls_in(self, graph: Graph) -> dict[Value, Calls]:
        kept = {node: node.lineage for node in graph.nodes if node.lineage}
        survivors = {lineage.ancestor for lineage in kept.values()}
        present = NO_CALLS.union(*(x.calls for node, x in kept.items() if node.kind not in SHARED_KINDS))

        def replacing(old: Value) -> Calls:
            """The calls of a value that is gone, and those behind it of which nothing else is left."""
            gone = [x for x in in_order([old], survivors.__contains__) if x not in survivors]
            behind = NO_CALLS.union(*(self.calls.get(x, ()) for x in gone if x.kind not in SHARED_KINDS))
            return self.calls.get(old, NO_CALLS) | (behind - present)

        calls = {node: lineage.calls for node, lineage in kept.items()}
        calls |= {x: frozenset([x.attributes["origin"]]) for x in graph.nodes if "origin" in x.attributes}
        calls |= dict.fromkeys((*graph.inputs, *graph.numbers), NO_CALLS)
        settled = set(calls)
        for new, old in zip(graph.outputs, self.graph.outputs):
            calls.setdefault(new, replacing(old) if new not in settled else NO_CALLS)
        for node in reversed(graph.nodes):
            own = calls.setdefault(node, NO_CALLS)
            ancestor = kept[node].ancestor if node in kept else None
            before = (
                ancestor.operands if ancestor is not None and ancestor.primitive is node.primitive else ()
            )
            for operand, old in itertools.zip_longest(node.operands, before[: len(node.operands)]):
                if operand not in settled:
                    inherited = own if old is None or old in survivors else replacing(old)
                    calls[operand] = calls.get(operand, NO_CALLS) | inherited
        return calls
