"""A computation as a networkx graph, which the passes edit in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from braze.ir.value import Value, in_order


class Graph:
    """Owns `network`, a `MultiDiGraph` of just what the outputs and checks depend on.

    Its nodes are values, with their `op`, `shape`, `dtype` and attributes as data. An edge runs from an
    operand to its user, and its key is the operand's position. A value's `operands` list its incoming edges,
    and only `replace` may change either. So a graph that is edited must share no computed value with another.

    `inputs` are the tensors and `numbers` the Python numbers that each run supplies. Every check runs,
    whether or not an output reads what it guards.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        numbers: Sequence[Value],
        outputs: Sequence[Value],
        checks: Sequence[Value] = (),
        preparations: Sequence[Preparation] = (),
    ) -> None:
        self.inputs = tuple(inputs)
        self.numbers = tuple(numbers)
        self.preparations = tuple(preparations)  # What gives the last of the inputs.
        self.network = nx.MultiDiGraph()
        self.outputs, self.checks = list(outputs), list(checks)
        self._roots = {*checks, *outputs}
        self._order: list[Value] | None = self._insert([*checks, *outputs])

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.inputs, self.numbers, self.outputs, self.checks, self.preparations)

    @property
    def nodes(self) -> list[Value]:
        """The values, operands first, in an order that depends only on the graph's structure."""
        if self._order is None:
            self._order = in_order([*self.checks, *self.outputs])
        return self._order

    def operands(self, node: Value) -> Sequence[Value]:
        return node.operands

    def users(self, node: Value) -> list[Value]:
        return list(self.network.successors(node))

    def use_count(self, node: Value) -> int:
        """Count the edges from a value, and the outputs that it is."""
        return int(self.network.out_degree(node)) + (self.outputs.count(node) if node in self._roots else 0)

    def add_check(self, check: Value) -> None:
        self._insert([check])
        self._roots.add(check)
        self.checks.append(check)
        self._order = None

    def replace(self, old: Value, new: Value, users: Iterable[Value] | None = None) -> None:
        """Make what reads `old` read `new`, which may be built on it, and drop what nothing needs any more.

        With `users`, only those of its users change.
        """
        if old is new:
            return
        network, readers = self.network, self.users(old) if users is None else list(users)
        self._insert([new])
        for user in readers:
            operands = list(user.operands)
            for position, operand in enumerate(operands):
                if operand is old:
                    operands[position] = new
                    network.remove_edge(old, user, position)
                    network.add_edge(new, user, position)
            user.operands, user.weak = tuple(operands), False
        if users is None and old in self._roots:
            self.outputs = [new if node is old else node for node in self.outputs]
            self.checks = list(dict.fromkeys([new if node is old else node for node in self.checks]))
            self._roots.remove(old)
            self._roots.add(new)
        self._prune(old)
        self._order = None

    def rewrite(self, rewrite: Callable[[Value], Value]) -> Graph:
        """Replace each value by `rewrite` of it, operands first. Return this graph."""
        for node in self.nodes:
            if node in self.network and (new := rewrite(node)) is not node:
                self.replace(node, new)
                if node.lineage and not new.lineage:
                    for fresh in in_order([new], lambda value: value.lineage is not None):
                        fresh.lineage = fresh.lineage or node.lineage
        return self

    def rewritten(self, rewrite: Callable[[Value], Value]) -> Graph:
        """`rewrite` a copy."""
        return self.copy().rewrite(rewrite)

    def copy(self) -> Graph:
        """Return an equal graph that shares only the values with no operands, which no edit changes."""
        twins: dict[Value, Value] = {}
        for node in self.nodes:
            twins[node] = node.twin([twins[x] for x in node.operands]) if node.operands else node
            twins[node].weak = node.weak
        outputs, checks = ([twins[node] for node in own] for own in (self.outputs, self.checks))
        return Graph(self.inputs, self.numbers, outputs, checks, self.preparations)

    def _insert(self, roots: Sequence[Value]) -> list[Value]:
        network = self.network
        fresh = [node for node in in_order(roots, network.has_node) if node not in network]
        for node in fresh:
            network.add_node(
                node, op=node.primitive.name, shape=node.shape, dtype=node.dtype, **node.attributes
            )
            for position, operand in enumerate(node.operands):
                network.add_edge(operand, node, position)
        return fresh

    def _prune(self, node: Value) -> None:
        network, stack = self.network, [node]
        while stack:
            node = stack.pop()
            if node in network and node not in self._roots and next(network.successors(node), None) is None:
                network.remove_node(node)
                stack += node.operands


@dataclass(frozen=True)
class Preparation:
    """`graph` computes a further input of a plan from the plan's input at `position`."""

    position: int
    graph: Graph


def replace(roots: Sequence[Value], replacements: dict[Value, Value]) -> list[Value]:
    """Return `roots` rebuilt on the replacements. This is for traced values, which are in no graph."""
    new = dict(replacements)
    for node in in_order(roots, replacements.__contains__):
        if node not in new:
            new[node] = node.with_operands([new[operand] for operand in node.operands])
    return [new[root] for root in roots]
