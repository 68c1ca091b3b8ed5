"""Graphs as text, and as a networkx graph of plain data."""

from __future__ import annotations

import networkx as nx

from braze.ir.graph import Graph
from braze.ir.value import Value

SHOWN_ATTRIBUTES = (
    "name",
    "value",
    "combine",
    "dim",
    "dims",
    "order",
    "step",
    "before",
    "position",
    "windows",
    "groups",
    "row_major",
    "matrix",
    "transposed",
)


def type_text(node: Value) -> str:
    types = node.attributes.get("results", [(node.shape, node.dtype)])
    return ", ".join(f"{dtype.name}{list(shape)}" for shape, dtype in types)


def value_names(graph: Graph) -> dict[Value, str]:
    names = {node: f"in{position}" for position, node in enumerate(graph.inputs)}
    names |= {node: f"number{position}" for position, node in enumerate(graph.numbers)}
    computed = [node for node in graph.nodes if node not in names]
    return names | {node: f"%{position}" for position, node in enumerate(computed)}


def _shown(node: Value) -> dict[str, object]:
    return {key: node.attributes[key] for key in SHOWN_ATTRIBUTES if key in node.attributes}


def graph_text(graph: Graph, names: dict[Value, str] | None = None) -> str:
    names = names or value_names(graph)
    parameters = ", ".join(f"{names[node]}: {type_text(node)}" for node in graph.inputs + graph.numbers)
    lines = [f"graph({parameters}):"]
    for node in graph.nodes:
        if names[node].startswith("%"):
            arguments = [names[operand] for operand in node.operands]
            arguments += [f"{key}={value!r}" for key, value in _shown(node).items()]
            lines.append(f"  {names[node]}: {type_text(node)} = {node.primitive}({', '.join(arguments)})")
    lines.append("  return " + ", ".join(names[node] for node in graph.outputs))
    return "\n".join(lines)


def labelled_network(graph: Graph) -> nx.MultiDiGraph:
    """Return a copy of the network with the printer's names for nodes, and plain data."""
    names, network = value_names(graph), nx.MultiDiGraph()
    places: dict[Value, tuple[int, ...]] = {}
    for place, node in enumerate(graph.outputs):
        places[node] = (*places.get(node, ()), place)
    for node in graph.nodes:
        data = graph.network.nodes[node]
        shape, dtype = data.get("results", [(data["shape"], data["dtype"])])[0]
        facts = {"op": data.get("name", data["op"]), "shape": shape, "dtype": dtype.name, "id": names[node]}
        network.add_node(
            names[node], **_shown(node), **facts, output=node in places, returns=places.get(node, ())
        )
        for operand, _, position in sorted(graph.network.in_edges(node, keys=True), key=lambda edge: edge[2]):
            network.add_edge(names[operand], names[node], position)
    return network
