"""Run the user's passes, each on a copy of the network with names for nodes. Needs a simplified graph.

Nothing about a result is taken on trust, except that the indices which it computes stay in range.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import networkx as nx

from braze.ir import dtypes
from braze.ir.graph import Graph
from braze.ir.passes.simplify import simplify
from braze.ir.primitives import markers, sources
from braze.ir.printer import labelled_network, type_text, value_names
from braze.ir.value import Kind, Primitive, Value
from braze.ir.verifier import SHAPE_RULES, attributes_of, fault_of

Extension: TypeAlias = Callable[[nx.MultiDiGraph], nx.MultiDiGraph]


class PassError(ValueError):
    """A user's pass has returned a malformed graph."""


class _Malformed(Exception):
    """What is wrong with the node at hand."""


def apply_extensions(graph: Graph, extensions: Sequence[Extension]) -> Graph:
    for extension in extensions:
        name = getattr(extension, "__name__", repr(extension))
        try:
            network = extension(labelled_network(graph))
        except Exception as error:
            error.add_note(f"in the graph pass {name}")
            raise
        graph = simplify(_Reader(graph, network, name).graph())
    return graph


class _Reader:
    """Turns the network that a pass returned into a graph with the inputs and outputs of the `old` one."""

    def __init__(self, old: Graph, network: Any, name: str) -> None:
        self.old, self.network, self.name = old, network, name
        self.originals = {name: node for node, name in value_names(old).items()}
        self.values: dict[Hashable, Value] = {}

    def error(self, complaint: str) -> PassError:
        return PassError(f"the graph pass {self.name} returned {complaint}")

    def graph(self) -> Graph:
        network = self.network
        if not isinstance(network, nx.MultiDiGraph):
            raise self.error(f"{type(network).__name__}, not a networkx.MultiDiGraph")
        if not nx.is_directed_acyclic_graph(network):
            raise self.error(f"a cycle through node {nx.find_cycle(network)[0][0]!r}")
        for node in nx.topological_sort(network):
            try:
                self.values[node] = self.value(node, network.nodes[node])
            except _Malformed as fault:
                raise self.error(f"node {node!r}, which {fault}") from None
        checks = [self.values[node] for node in network if self.values[node].kind is Kind.CHECK]
        return Graph(self.old.inputs, self.old.numbers, self.outputs(), checks)

    def value(self, node: Hashable, data: Mapping[str, Any]) -> Value:
        edges = list(self.network.in_edges(node, keys=True))
        by_key = {key: self.values[operand] for operand, _, key in edges}
        if by_key.keys() != set(range(len(edges))):
            keys = [key for *_, key in edges]
            raise _Malformed(f"has incoming edges with the keys {keys}, not the positions of its operands")
        operands = [by_key[position] for position in range(len(edges))]
        if missing := [key for key in ("op", "shape", "dtype") if key not in data]:
            raise _Malformed(f"has no {missing[0]!r}")
        shape, dtype, original = (
            _shape(data["shape"]),
            _dtype(data["dtype"]),
            self.originals.get(data.get("id", "")),
        )
        if original is not None and _is_opaque(original) and data["op"] == _op(original):
            return _kept(original, operands, shape, dtype)
        primitive = Primitive.find(str(data["op"]))
        if primitive is None or not (primitive in SHAPE_RULES or primitive.kind is Kind.ELEMENTWISE):
            raise _Malformed(f"has the op {data['op']!r}: no such primitive can be added by a pass")
        if any("results" in operand.attributes or operand.kind is Kind.CHECK for operand in operands):
            raise _Malformed("reads a check or a host step, whose results only a `pick` can read")
        attributes = {key: _plain(data[key]) for key in attributes_of(primitive) if key in data}
        if primitive is sources.CONSTANT and not operands and "value" in attributes:
            if not isinstance(attributes["value"], numbers.Real):
                raise _Malformed(f"has the value {data['value']!r}, not a number")
            return sources.constant(attributes["value"], dtype).expand(shape)
        value = Value(primitive, operands, shape, dtype, **attributes)
        if fault := fault_of(value):
            given = ", ".join(map(type_text, operands))
            raise _Malformed(f"is {primitive.name}({given}) -> {type_text(value)} and {fault}")
        value.lineage = None if original is None else original.lineage
        return value

    def outputs(self) -> list[Value]:
        """A marked node takes the places that it `returns`, or else the one free place of its type."""
        marked = {
            node: data.get("returns", ()) for node, data in self.network.nodes.items() if data.get("output")
        }
        places: dict[int, Hashable] = {}
        for node, returns in marked.items():
            for place in returns if isinstance(returns, (tuple, list)) else [returns]:
                if place not in range(len(self.old.outputs)) or places.setdefault(place, node) != node:
                    raise self.error(f"node {node!r} as output {place!r}, which is taken or does not exist")
        names, unplaced = value_names(self.old), [node for node in marked if node not in places.values()]
        for place, old in enumerate(self.old.outputs):
            nodes = [places[place]] if place in places else unplaced
            fitting = [node for node in nodes if type_text(self.values[node]) == type_text(old)]
            if len(fitting) != 1:
                found = ", ".join(f"{node!r} of {type_text(self.values[node])}" for node in nodes)
                raise self.error(
                    f"{len(fitting) or 'no'} nodes for output {place}, which was node {names[old]!r} of "
                    f"{type_text(old)} (marked: {found or 'none'}); mark one `output=True, returns={place}`"
                )
            places[place] = fitting[0]
        if extra := [node for node in marked if node not in places.values()]:
            raise self.error(f"node {extra[0]!r} as an output, but the program asks for no further one")
        return [self.values[places[place]] for place in range(len(places))]


def _op(node: Value) -> str:
    return str(node.attributes.get("name", node.primitive.name))


def _is_opaque(node: Value) -> bool:
    """Inputs, checks, host steps and their results can be kept or dropped, but not made or changed."""
    return node.primitive not in SHAPE_RULES and node.kind is not Kind.ELEMENTWISE


def _kept(original: Value, operands: list[Value], shape: tuple[int, ...], dtype: dtypes.dtype) -> Value:
    own = original.attributes.get("results", [(original.shape, original.dtype)])[0]
    before, after = ([type_text(x) for x in each] for each in (original.operands, operands))
    picks_alike = original.primitive is not markers.PICK or all("results" in x.attributes for x in operands)
    if (shape, dtype) != own or before != after or not picks_alike:
        raise _Malformed(f"must keep its type, {type_text(original)}, and its operands' types, {before}")
    return original.twin(operands) if operands else original


def _plain(value: Any) -> Any:
    """Attributes are hashed, and NumPy's numbers would show in generated code."""
    if isinstance(value, (list, tuple)):
        return tuple(map(_plain, value))
    return value.item() if hasattr(value, "item") and getattr(value, "ndim", None) == 0 else value


def _shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, (list, tuple)) or not all(
        isinstance(x, numbers.Integral) and int(x) >= 0 for x in shape
    ):
        raise _Malformed(f"has the shape {shape!r}, not a tuple of sizes")
    return tuple(map(int, shape))


def _dtype(given: Any) -> dtypes.dtype:
    found = next((dtype for dtype in dtypes.ALL if given is dtype or given == dtype.name), None)
    if found is None:
        raise _Malformed(f"has the unknown dtype {given!r}")
    return found
