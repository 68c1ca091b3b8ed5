"""Derive a vector-Jacobian product from one rule per primitive. Needs values with no calls in them."""

from __future__ import annotations

from collections.abc import Sequence

from braze.ir.graph import replace
from braze.ir.primitives.complex_numbers import coerce, conjugates
from braze.ir.primitives.markers import OVERRIDE, PICK, pick
from braze.ir.primitives.sources import full_like, parameter
from braze.ir.primitives.views import sum_to
from braze.ir.value import Value, in_order


def vector_jacobian_product(
    outputs: Sequence[Value], cotangents: Sequence[Value | None], inputs: Sequence[Value]
) -> list[Value | None]:
    """Return the gradient of each input, or None where no output depends on it.

    Complex gradients are given and returned by PyTorch's convention.
    """
    order = in_order(outputs)
    active = set(inputs)
    picks: dict[Value, dict[int, Value]] = {}
    for node in order:
        floating = node.dtype.is_inexact or "results" in node.attributes
        if floating and not active.isdisjoint(node.operands):
            active.add(node)
        if node.primitive is PICK:
            picks.setdefault(node.operands[0], {})[node.attributes["position"]] = node

    gradients: dict[Value, Value] = {}

    def accumulate(node: Value, gradient: Value | None) -> None:
        if gradient is not None and node in active:
            gradient = coerce(sum_to(gradient, node.shape).expand(node.shape), node.dtype)
            gradients[node] = gradients[node] + gradient if node in gradients else gradient

    for output, cotangent in zip(outputs, conjugates(cotangents)):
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
    return conjugates([gradients.get(node) for node in inputs])


def jacobian_vector_product(
    outputs: Sequence[Value], inputs: Sequence[Value], tangents: Sequence[Value]
) -> list[Value | None]:
    """Return each output's tangent. The gradient is linear in its cotangents, and this is its transpose.

    So work runs in the order of the outputs' own, and a selection drops the tangent that it does not select.
    """
    cotangents = [parameter(x.shape, x.dtype) for x in outputs]
    pairs = [
        pair
        for pair in zip(vector_jacobian_product(outputs, cotangents, inputs), tangents)
        if pair[0] is not None
    ]
    found = vector_jacobian_product([x for x, _ in pairs], [x for _, x in pairs], cotangents)  # type: ignore[misc]
    present = iter(replace([x for x in found if x is not None], {x: full_like(x, 0) for x in cotangents}))
    return [None if x is None else next(present) for x in found]
