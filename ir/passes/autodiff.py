"""Derive a vector-Jacobian product from one rule per primitive. Needs values with no calls in them."""

from __future__ import annotations

from collections.abc import Sequence

from braze.ir.primitives.markers import OVERRIDE, PICK, pick
from braze.ir.primitives.views import sum_to
from braze.ir.value import Value, in_order


def vector_jacobian_product(
    outputs: Sequence[Value], cotangents: Sequence[Value | None], inputs: Sequence[Value]
) -> list[Value | None]:
    """Return the gradient of each input, or None where no output depends on it."""
    order = in_order(outputs)
    active = set(inputs)
    picks: dict[Value, dict[int, Value]] = {}
    for node in order:
        floating = node.dtype.is_floating_point or "results" in node.attributes
        if floating and not active.isdisjoint(node.operands):
            active.add(node)
        if node.primitive is PICK:
            picks.setdefault(node.operands[0], {})[node.attributes["position"]] = node

    gradients: dict[Value, Value] = {}

    def accumulate(node: Value, gradient: Value | None) -> None:
        if gradient is not None and node in active:
            gradient = sum_to(gradient, node.shape).expand(node.shape).to(node.dtype)
            gradients[node] = gradients[node] + gradient if node in gradients else gradient

    for output, cotangent in zip(outputs, cotangents):
        accumulate(output, cotangent)
    for node in reversed(order):
        operands = node.operands
        if node in picks:
            count = len(node.attributes["results"])
            results = [picks[node].get(position, pick(node, position)) for position in range(count)]
            if not any(result in gradients for result in results):
                continue
            if (rule := node.attributes.get("rule") or node.primitive.rule) is None:
                raise NotImplementedError(f"the derivative of {node.attributes['name']} is not implemented")
            operands = operands[count:] if node.primitive is OVERRIDE else operands
            flowing = rule([gradients.get(x) for x in results], results, *operands)
        elif node in gradients and operands and node.primitive is not PICK:
            if node.primitive.rule is None:
                raise NotImplementedError(f"the derivative of {node.primitive.name} is not implemented")
            flowing = node.primitive.rule(gradients[node], node, *operands)
        else:
            continue
        for operand, gradient in zip(operands, flowing, strict=True):
            accumulate(operand, gradient)
    return [gradients.get(node) for node in inputs]
