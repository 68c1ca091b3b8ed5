"""Derive products with the Jacobian from one rule per primitive. Needs values with no calls in them."""

from __future__ import annotations

from collections.abc import Sequence

from braze.ir.dtypes import int64
from braze.ir.graph import replace
from braze.ir.primitives.complex_numbers import coerce, conjugates
from braze.ir.primitives.elementwise import eq, where
from braze.ir.primitives.markers import OVERRIDE, PICK, detach, pick
from braze.ir.primitives.movement import gather, scatter
from braze.ir.primitives.sources import full, full_like, iota, parameter
from braze.ir.primitives.views import sum_to
from braze.ir.value import Kind, Value, in_order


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
    outputs = _without_overwritten(outputs)
    cotangents = [parameter(x.shape, x.dtype) for x in outputs]
    gradients = vector_jacobian_product(outputs, cotangents, inputs)
    flowing = [(gradient, tangent) for gradient, tangent in zip(gradients, tangents) if gradient is not None]
    found = vector_jacobian_product([x for x, _ in flowing], [x for _, x in flowing], cotangents)
    # A linear map has one slope everywhere. At 1, a rule that takes logarithms shows it too.
    present = iter(replace([x for x in found if x is not None], {x: full_like(x, 1) for x in cotangents}))
    return [None if x is None else next(present) for x in found]


def _without_overwritten(outputs: Sequence[Value]) -> list[Value]:
    """Of several writes to one place each gets a gradient, as in PyTorch, but only the last a tangent."""
    new: dict[Value, Value] = {}
    for node in in_order(outputs):
        operands = [new[x] for x in node.operands]
        if node.kind is Kind.SCATTER and node.attributes == {"combine": None}:
            base, written, *at = operands
            turns = iota((written.numel(),)).reshape(written.shape)
            last = gather(scatter(full(base.shape, 0, int64), turns, at, "max"), at)
            operands[1] = where(eq(turns, last), written, detach(written))
        new[node] = node.with_operands(operands)
    return [new[x] for x in outputs]
