"""The meaning of a graph, in NumPy: the reference that generated kernels are compared with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from braze.ir.graph import Graph
from braze.ir.primitives.markers import PASSED
from braze.ir.value import Kind, Value


class StepFailed(Exception):
    """A check or a host step raised `error`. `origin` numbers the recorded call that it came from."""

    def __init__(self, origin: int, error: Exception) -> None:
        super().__init__(origin, error)
        self.origin = origin
        self.error = error


def run_host(node: Value, arrays: Sequence[Any]) -> Sequence[Any]:
    try:
        with np.errstate(all="ignore"):
            results: Sequence[Any] = node.attributes["function"](*arrays)
    except Exception as error:
        raise StepFailed(node.attributes.get("origin", -1), error) from error
    return results


def evaluate_node(node: Value, arrays: Sequence[Any]) -> Any:
    if node.kind is Kind.HOST:
        return run_host(node, arrays)
    assert node.primitive.reference is not None
    result = node.primitive.reference(node, *arrays)
    if "results" in node.attributes:
        return result
    return np.asarray(result).astype(node.dtype.numpy, copy=False).reshape(tuple(map(int, node.shape)))


def evaluate_graph(graph: Graph, inputs: Sequence[Any], numbers: Sequence[float]) -> list[Any]:
    """Run an inlined graph whose sizes are concrete."""
    known: dict[Value, Any] = dict(zip(graph.inputs, inputs))
    known |= {node: np.array(value, node.dtype.numpy) for node, value in zip(graph.numbers, numbers)}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node in known:
                continue
            result = evaluate_node(node, [known[operand] for operand in node.operands])
            if node.kind is Kind.CHECK and result != PASSED:
                complaint = node.attributes["complaint"]
                raise StepFailed(node.attributes["origin"], complaint.about(int(result), complaint.size))
            known[node] = result
    return [known[node] for node in graph.outputs]
