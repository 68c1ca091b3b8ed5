"""A name for a program that is the same in every process, so that its plan can be found on disk."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from braze.ir import Value
from braze.ir.graph import Graph
from braze.ir.patterns import Pattern
from braze.ir.primitives import sources
from braze.ir.value import in_order
from braze.runtime.lazy import Signature
from braze.runtime.selection import Program

_digests: WeakKeyDictionary[Signature, str | None] = WeakKeyDictionary()


def program_fingerprint(program: Program) -> str | None:
    """Return None if the program calls Python functions, which have no such name."""
    digests = []
    for signature, positions in zip(program.signatures, program.operands):
        if signature not in _digests:
            _digests[signature] = _digest(signature, [program.signatures[x] for x in positions])
        digests.append(_digests[signature])
    return None if None in digests else repr((digests, program.operands, program.outputs, program.donated))


def graph_fingerprint(graph: Graph, pattern: Pattern, program: Program) -> str | None:
    """The name of a program's simplified graph over symbols, with the sizes that its plan is tuned for."""
    hints = [(name, pattern.scope.hints[name]) for name in pattern.sources]
    heading = [hints, program.donated, len(graph.outputs)]
    return _hashed(heading, graph.inputs, graph.numbers, [*graph.outputs, *graph.checks])


def _digest(signature: Signature, operands: list[Signature]) -> str | None:
    """Trace a call, and hash all that its primitives say."""
    heading = [signature.position, signature.weights, signature.type.shape, signature.type.dtype.name]
    if signature.expand is None:
        return repr(heading)
    inputs = [sources.parameter(x.type.shape, x.type.dtype) for x in operands]
    numbers = [sources.number(dtype) for dtype in signature.number_types]
    return _hashed(heading, inputs, numbers, signature.expand(inputs, numbers, signature.sizes))


def _hashed(
    heading: object, inputs: Sequence[Value], numbers: Sequence[Value], outputs: Sequence[Value]
) -> str | None:
    nodes = in_order([*inputs, *numbers, *outputs])
    number = functools.partial(map, {node: position for position, node in enumerate(nodes)}.get)
    lines = [heading, (len(inputs), len(numbers), *number(outputs))]
    for node in nodes:
        if (attributes := _attributes(node)) is None:
            return None
        lines.append((node, node.weak, *number(node.operands), attributes))
    return hashlib.sha256(repr(lines).encode()).hexdigest()


def _attributes(node: Value) -> dict[str, object] | None:
    # A gradient's rule has no part in a plan.
    attributes = {name: value for name, value in node.attributes.items() if name != "rule"}
    return None if any(map(callable, attributes.values())) else attributes
