"""A computation: values, the inputs they start from and the outputs that are wanted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import networkx as nx

from braze.ir.value import Value, in_order


class Graph:
    """An immutable graph. It holds only what its outputs and checks depend on, so it never needs pruning.

    `inputs` are the tensors and `numbers` the Python numbers that each run supplies. Every check runs,
    whether or not an output reads what it guards.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        numbers: Sequence[Value],
        outputs: Sequence[Value],
        checks: Sequence[Value] = (),
    ) -> None:
        self.inputs = tuple(inputs)
        self.numbers = tuple(numbers)
        self.outputs = tuple(outputs)
        self.checks = tuple(checks)
        self.nodes = in_order([*self.checks, *self.outputs])

    @cached_property
    def network(self) -> nx.MultiDiGraph:
        """The graph in networkx: an edge runs from an operand to its user, keyed by its position."""
        network = nx.MultiDiGraph()
        network.add_nodes_from(self.nodes)
        for node in self.nodes:
            for position, operand in enumerate(node.operands):
                network.add_edge(operand, node, position)
        return network

    def users(self, node: Value) -> list[Value]:
        return list(self.network.successors(node))

    def rewritten(self, rewrite: Callable[[Value], Value]) -> Graph:
        """Return the graph with each node replaced by `rewrite` of it, operands first."""
        new: dict[Value, Value] = {}
        for node in self.nodes:
            made = new[node] = rewrite(node.with_operands([new[operand] for operand in node.operands]))
            if node.lineage and not made.lineage:
                for fresh in in_order([made], lambda value: value.lineage is not None):
                    fresh.lineage = fresh.lineage or node.lineage
        checks = dict.fromkeys(new[node] for node in self.checks)
        return Graph(self.inputs, self.numbers, [new[node] for node in self.outputs], list(checks))


def replace(roots: Sequence[Value], replacements: dict[Value, Value]) -> list[Value]:
    """Return `roots` rebuilt on the replacements."""
    new = dict(replacements)
    for node in in_order(roots, replacements.__contains__):
        if node not in new:
            new[node] = node.with_operands([new[operand] for operand in node.operands])
    return [new[root] for root in roots]
