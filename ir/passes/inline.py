"""Replace each call by its callee's primitives. Leaves every check and host step tagged with its call."""

from __future__ import annotations

from braze.ir.graph import Graph
from braze.ir.primitives.markers import AFTER, CALL, PICK
from braze.ir.value import Kind, Value, in_order


def inline(graph: Graph) -> Graph:
    expanded: dict[Value, list[Value]] = {}
    new: dict[Value, Value] = {}
    checks: list[Value] = []
    for node in graph.nodes:
        operands = [new[operand] for operand in node.operands]
        if node.primitive is CALL:
            expanded[node] = _expand(node, operands, checks)
            new[node] = expanded[node][0]
        elif node.primitive is PICK and node.operands[0] in expanded:
            new[node] = expanded[node.operands[0]][node.attributes["position"]]
        else:
            new[node] = node.with_operands(operands)
    return Graph(graph.inputs, graph.numbers, [new[node] for node in graph.outputs], checks)


def _expand(call: Value, operands: list[Value], checks: list[Value]) -> list[Value]:
    # Running the callee again, rather than copying its trace, is what lets sizes be symbols.
    results: list[Value] = call.attributes["callee"](operands)
    if not call.attributes["fallible"]:
        return results
    boundary = set(operands)
    new = {operand: operand for operand in operands}
    for node in in_order(results, boundary.__contains__):
        if node in boundary:
            continue
        rebuilt = node.with_operands([new[operand] for operand in node.operands])
        if node.kind in (Kind.CHECK, Kind.HOST):
            attributes = node.attributes | {"origin": call.attributes["origin"]}
            kept = rebuilt.operands[:1] if node.kind is Kind.CHECK else rebuilt.operands
            rebuilt = Value(node.primitive, kept, node.shape, node.dtype, **attributes)
        if node.kind is Kind.CHECK:
            checks.append(rebuilt)
        new[node] = rebuilt.operands[0] if node.primitive is AFTER else rebuilt
    return [new[result] for result in results]
