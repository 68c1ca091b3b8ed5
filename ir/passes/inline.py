"""Replace each call by its callee's primitives. Leaves every check and host step tagged with its call."""

from __future__ import annotations

from braze.ir.graph import Graph
from braze.ir.primitives.markers import AFTER, CALL
from braze.ir.value import Kind, Value, in_order


def inline(graph: Graph) -> Graph:
    for call in [node for node in graph.nodes if node.primitive is CALL]:
        checks: list[Value] = []
        results = _expand(call, list(call.operands), checks)
        for check in checks:
            graph.add_check(check)
        if "results" not in call.attributes:
            graph.replace(call, results[0])
            continue
        for pick in graph.users(call):
            graph.replace(pick, results[pick.attributes["position"]])
    return graph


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
