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


def _names(graph: Graph) -> dict[Value, str]:
    names = {node: f"in{position}" for position, node in enumerate(graph.inputs)}
    names |= {node: f"number{position}" for position, node in enumerate(graph.numbers)}
    computed = [node for node in graph.nodes if node not in names]
    return names | {node: f"%{position}" for position, node in enumerate(computed)}


def _shown(node: Value) -> dict[str, object]:
    return {key: node.attributes[key] for key in SHOWN_ATTRIBUTES if key in node.attributes}


def graph_text(graph: Graph, names: dict[Value, str] | None = None) -> str:
    names = names or _names(graph)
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
    """Return the graph with the printer's names as nodes, each with `op`, `shape`, `dtype` and `output`."""
    names, outputs = _names(graph), set(graph.outputs)
    network = nx.relabel_nodes(graph.network, names)
    for node in graph.nodes:
        shape, dtype = node.attributes.get("results", [(node.shape, node.dtype)])[0]
        op = node.attributes.get("name", node.primitive.name)
        network.nodes[names[node]].update(
            _shown(node), op=op, shape=shape, dtype=dtype.name, output=node in outputs
        )
    return network
