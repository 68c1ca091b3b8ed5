"""A loop over the first dimension of some sequences, as one node, and its gradient as another loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from braze.ir.evaluator import evaluate_graph
from braze.ir.graph import Graph, replace
from braze.ir.passes.autodiff import vector_jacobian_product
from braze.ir.passes.simplify import simplify
from braze.ir.primitives.markers import several, with_gradients
from braze.ir.primitives.movement import concat
from braze.ir.primitives.reductions import MATMUL
from braze.ir.primitives.sources import full_like, parameter
from braze.ir.printer import graph_text
from braze.ir.value import Kind, Primitive, Value, in_order

# Takes the states, a row of each sequence, and the constants. Returns the next states, and further rows.
Step: TypeAlias = Callable[[list[Value], list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True, eq=False)
class Body:
    """One round, over parameters. Its first outputs are the next states; each is stacked into a result."""

    states: list[Value]
    rows: list[Value]
    constants: list[Value]
    outputs: list[Value]
    reverse: bool

    @property
    def inputs(self) -> list[Value]:
        return self.states + self.rows + self.constants

    def graph(self) -> Graph:
        return simplify(Graph(self.inputs, (), self.outputs).copy())

    @functools.cached_property
    def text(self) -> str:
        kinds = f"{len(self.states)} states and {len(self.rows)} rows{', last to first' * self.reverse}"
        return f"<{kinds}: {graph_text(self.graph())}>".replace("\n", "\n    ")

    def __repr__(self) -> str:
        return self.text


def _reference(node: Value, *arrays: Any) -> list[Any]:
    body: Body = node.attributes["body"]
    graph, count = body.graph(), len(body.states)
    results = [np.empty(shape, dtype.numpy) for shape, dtype in node.attributes["results"]]
    states, sequences, constants = (
        arrays[:count],
        arrays[count : count + len(body.rows)],
        arrays[count + len(body.rows) :],
    )
    for position in range(len(results[0]))[:: -1 if body.reverse else 1]:
        rows = evaluate_graph(graph, [*states, *(x[position] for x in sequences), *constants], ())
        states = tuple(rows[:count])
        for result, row in zip(results, rows):
            result[position] = row
    return results


LOOP = Primitive("loop", Kind.ROUTINE, _reference)


def loop(
    step: Step,
    states: Sequence[Value],
    sequences: Sequence[Value],
    constants: Sequence[Value] = (),
    reverse: bool = False,
    keeps_products: bool = True,
) -> tuple[list[Value], list[Value]]:
    """Run `step` on each row of the sequences, at least one. Return every round's states and further rows.

    `step` must take each tensor that it needs from its arguments. What it computes from the constants alone
    is computed once, ahead of the loop. Its products are kept, so that a gradient need not repeat them.
    """
    length = sequences[0].shape[0]
    carried, given = ([parameter(x.shape, x.dtype) for x in own] for own in (states, constants))
    rows = [parameter(x.shape[1:], x.dtype) for x in sequences]
    following, further = map(list, step(carried, rows, given))
    varying, fixed = {*carried, *rows}, set(given)
    nodes = in_order(following + further)
    for node in nodes:
        assert node.kind not in (Kind.CHECK, Kind.HOST), "a loop's body cannot fail"
        if not varying.isdisjoint(node.operands):
            varying.add(node)
        elif not fixed.isdisjoint(node.operands):
            fixed.add(node)
    read = [x for node in nodes if node in varying for x in node.operands] + following + further
    hoisted = {x: parameter(x.shape, x.dtype) for x in dict.fromkeys(read) if x in fixed}
    products = [x for x in nodes if x.primitive is MATMUL and x in varying]
    for product in products:
        if product.operands[1] in hoisted:
            hoisted[product.operands[1]].attributes["is_weight"] = True
    stacks = dict(zip(rows, sequences))  # A row that is given back as it came needs no copy.
    others = [
        x
        for x in dict.fromkeys(further + products * keeps_products)
        if x not in following and x not in stacks
    ]
    used = [row for row in rows if row in read]
    body = Body(carried, used, list(hoisted.values()), replace(following + others, hoisted), reverse)
    operands = [*states, *map(stacks.__getitem__, used), *replace(list(hoisted), dict(zip(given, constants)))]
    types = [((length, *x.shape), x.dtype) for x in body.outputs]
    results = several(LOOP, operands, types, name="loop", body=body)
    # The marker keeps every result within reach of any one of them, for the tape to choose what to save.
    results = with_gradients(results, results, lambda grads, *_: grads)
    stacks.update(zip(following + others, results))
    return results[: len(states)], [stacks[x] for x in further]


def last_of(stack: Value, reverse: bool) -> Value:
    return stack.select(0, 0 if reverse else stack.shape[0] - 1)


def _before_each_round(first: Value, stack: Value, reverse: bool) -> Value:
    rest = stack.narrow(0, int(reverse), stack.shape[0] - 1)
    return concat([rest, first.unsqueeze(0)] if reverse else [first.unsqueeze(0), rest], 0)


@LOOP.gradient
def _gradient(
    grads: Sequence[Value | None], results: Sequence[Value], *operands: Value
) -> list[Value | None]:
    """A constant's gradient is summed after the loop. For a weight that makes one large product."""
    body: Body = results[0].operands[0].attributes["body"]
    count, flowing = len(body.states), [position for position, grad in enumerate(grads) if grad is not None]
    constants = operands[count + len(body.rows) :]
    weighted = [
        x
        for x in in_order(body.outputs)
        if x.primitive is MATMUL and x.ndim == 2 and x.operands[1] in body.constants
    ]
    before = [_before_each_round(*pair, body.reverse) for pair in zip(operands[:count], results)]
    sequences = [*before, *operands[count : count + len(body.rows)], *results, *(grads[x] for x in flowing)]
    wanted: list[Value] = []  # The rows and constants that get a gradient, in the order of the further rows.

    def step(carried: list[Value], rows: list[Value], given: list[Value]) -> tuple[list[Value], list[Value]]:
        remaining = iter(rows)
        known = {x: next(remaining) for x in body.states + body.rows} | dict(zip(body.constants, given))
        kept = [next(remaining) for _ in body.outputs]
        cotangents: list[Value | None] = [*carried, *[None] * (len(body.outputs) - count)]
        for position, grad in zip(flowing, remaining):
            cotangents[position] = grad if position >= count else carried[position] + grad
        # Each product is built again on a stand-in for its weight, and stands for the weight's gradient.
        stand_ins = {x: parameter(x.shape, x.dtype) for x in body.constants}
        known |= dict(zip(stand_ins.values(), given))
        twins: dict[Value, Value] = {}
        for node in in_order(body.outputs):
            own = [twins[x] for x in node.operands]
            twins[node] = node.with_operands([own[0], stand_ins[own[1]]] if node in weighted else own)
        outputs, products = [twins[x] for x in body.outputs], [twins[x] for x in weighted]
        found = vector_jacobian_product(outputs, cotangents, [*body.inputs, *products])
        by_input, by_product = dict(zip(body.inputs, found)), found[len(body.inputs) :]
        wanted[:] = [x for x in body.rows + body.constants if by_input[x] is not None]
        states = [_or_zeros(by_input[x], x) for x in body.states]
        further: list[Any] = [*map(by_input.get, wanted), *map(_or_zeros, by_product, products)]
        further += [x.operands[0] for x in products]
        replaced = replace(states + further, dict(zip(outputs, kept)) | known)
        return replaced[:count], replaced[count:]

    zeros = [full_like(x, 0) for x in body.states]
    states, rows = loop(step, zeros, sequences, constants, not body.reverse, False)  # type: ignore[arg-type]
    totals = {x: stack if x in body.rows else stack.sum(0) for x, stack in zip(wanted, rows)}
    for product, grad, left in zip(weighted, rows[len(wanted) :], rows[len(wanted) + len(weighted) :]):
        tall = left.shape[0] * left.shape[1]
        flat = grad.to(left.dtype).reshape((tall, grad.shape[2]))
        total, weight = left.reshape((tall, left.shape[2])).mT @ flat, product.operands[1]
        totals[weight] = totals[weight] + total if weight in totals else total
    return [*(last_of(x, not body.reverse) for x in states), *map(totals.get, body.rows + body.constants)]


def _or_zeros(grad: Value | None, like: Value) -> Value:
    return full_like(like, 0) if grad is None else grad


def unrolled(node: Value) -> list[Value]:
    """Return a loop's results, with every round written out."""
    body: Body = node.attributes["body"]
    count, rounds = len(body.states), []
    states, sequences = list(node.operands[:count]), node.operands[count : count + len(body.rows)]
    for position in range(int(node.attributes["results"][0][0][0]))[:: -1 if body.reverse else 1]:
        given = [
            *states,
            *(x.select(0, position) for x in sequences),
            *node.operands[count + len(sequences) :],
        ]
        rounds.append(replace(body.graph().outputs, dict(zip(body.inputs, given))))
        states = rounds[-1][:count]
    rounds = rounds[::-1] if body.reverse else rounds
    return [concat([row.unsqueeze(0) for row in rows], 0) for rows in zip(*rounds)]
