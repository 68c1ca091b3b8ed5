"""Compute traced values for a whole batch at once, with a rule for each kind of primitive.

Needs values with no calls in them. The batch is always the first dimension, and what does not depend on it
is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import braze.ir as ir
from braze.ir import dtypes, loops
from braze.ir.graph import replace
from braze.ir.primitives import markers, routines, views
from braze.ir.primitives.convolution import CORRELATE
from braze.ir.primitives.reductions import product_of
from braze.ir.primitives.sources import parameter
from braze.ir.symbolic import Index
from braze.ir.value import GradientRule, Kind, Value, in_order


def batch(
    function: Callable[[list[Value]], Sequence[Value | None]],
    values: Sequence[Value],
    mapped: Sequence[bool],
    spreads: bool = True,
) -> list[Any]:
    """Return what `function` gives for each sample. The values that are `mapped`, one at least, have a batch.

    Without `spreads`, a result that is the same for all samples has none.
    """
    size, *others = (x.shape[0] for x, flag in zip(values, mapped) if flag)
    if any(other != size for other in others):  # Asking also ties their symbols together.
        raise RuntimeError(f"the batches have different sizes, {size} and {others}")
    samples = [parameter(x.shape[flag:], x.dtype) for x, flag in zip(values, mapped)]
    outputs = function(samples)
    state = _Batching(size, dict(zip(samples, values)), {x for x, flag in zip(samples, mapped) if flag})
    for node in in_order([x for x in outputs if x is not None]):
        state.visit(node)
    return [None if x is None else state.spread(x) if spreads else state.new[x] for x in outputs]


class _Batching:
    def __init__(self, size: Index, new: dict[Value, Any], mapped: set[Value]) -> None:
        self.size, self.new, self.mapped = size, new, mapped

    def visit(self, node: Value) -> None:
        if node in self.new:
            return
        operands = [self.new[x] for x in node.operands]
        if self.mapped.isdisjoint(node.operands) or node.kind is Kind.CHECK:
            self.new[node] = node.with_operands(operands)
            return
        self.mapped.add(node)
        if node.primitive is markers.PICK:
            self.new[node] = operands[0][node.attributes["position"]]
        else:
            self.new[node] = RULES.get(node.kind, _alike)(self, node, *node.operands)

    def spread(self, x: Value) -> Value:
        """Return a value with its batch, repeated if it has none."""
        new: Value = self.new[x]
        return new if x in self.mapped else new.expand((self.size, *x.shape))

    def like(self, node: Value, operands: Sequence[Value], **changes: Any) -> Value:
        """Return the same primitive, with the dimensions that it names moved up by one."""
        options = node.attributes | changes
        if "dim" in options:
            options["dim"] += 1
        if "dims" in options:
            options["dims"] = tuple(dim + 1 for dim in options["dims"])
        return Value(node.primitive, operands, (self.size, *node.shape), node.dtype, **options)

    def region(self, part: Value, start: Value, dim: int, step: int) -> list[Value]:
        """Return the coordinates of a slice that starts at another place in each sample."""
        at = ir.coordinates((self.size, *part.shape))
        at[dim + 1] = at[dim + 1] * step + self.spread(start).reshape((self.size,) + (1,) * part.ndim)
        return at


def _alike(state: _Batching, node: Value, *operands: Value) -> Value:
    return state.like(node, [*map(state.spread, operands)])


def _view(state: _Batching, node: Value, x: Value, *start: Value) -> Value:
    source, options, shape = state.spread(x), node.attributes, (state.size, *node.shape)
    if node.primitive is views.PERMUTE:
        return source.permute((0, *(dim + 1 for dim in options["order"])))
    if node.primitive is views.EXPAND:
        return source.reshape((state.size, *[1] * (node.ndim - x.ndim), *x.shape)).expand(shape)
    if not state.mapped.isdisjoint(start):
        return ir.gather(source, state.region(node, start[0], **options))
    return state.like(node, [source, *map(state.new.__getitem__, start)])


def _pad(state: _Batching, node: Value, x: Value, fill: Value) -> Value:
    def padded(inner: Value, outer: Value) -> Value:
        operands, before = (inner, outer), (0, *node.attributes["before"])
        return Value(node.primitive, operands, (state.size, *node.shape), inner.dtype, before=before)

    if fill not in state.mapped:
        return padded(state.spread(x), state.new[fill])
    inside = padded(ir.full((state.size, *x.shape), True, dtypes.bool_), ir.full((), False, dtypes.bool_))
    own = state.new[fill].reshape((state.size,) + (1,) * x.ndim)
    return ir.where(inside, padded(state.spread(x), ir.full((), 0, x.dtype)), own)


def _update(state: _Batching, node: Value, base: Value, new: Value, start: Value) -> Value:
    if start in state.mapped:
        at = state.region(new, start, **node.attributes)
        return ir.scatter(state.spread(base), state.spread(new), at, distinct=True)
    return state.like(node, [state.spread(base), state.spread(new), state.new[start]])


def _gather(state: _Batching, node: Value, x: Value, *indices: Value) -> Value:
    samples = [ir.iota((state.size, *node.shape))] * (x in state.mapped)
    return state.like(node, [state.new[x], *samples, *map(state.spread, indices)])


def _scatter(state: _Batching, node: Value, *operands: Value) -> Value:
    base, new, *indices = map(state.spread, operands)
    return state.like(node, [base, new, ir.iota(new.shape), *indices])


def _product(state: _Batching, node: Value, left: Value, right: Value) -> Value:
    """A matrix that all samples share meets them in one product."""
    if node.ndim > 2 or state.mapped.issuperset((left, right)):
        return _alike(state, node, left, right)
    tall, shared = state.new[left], state.new[right]
    if right in state.mapped:
        tall, shared = shared.mT, tall.mT
    size, rows, depth = tall.shape
    result = product_of(tall.reshape((size * rows, depth)), shared, **node.attributes)
    result = result.reshape((size, rows, shared.shape[1]))
    return result.mT if right in state.mapped else result


def _convolution(state: _Batching, node: Value, first: Value, second: Value) -> Value:
    """Samples that share a weight are more images. Otherwise they are more groups."""
    size, (outer, channels, *rest), options = state.size, node.shape, dict(node.attributes)

    def merged(x: Value, dim: int) -> Value:
        moved = state.spread(x).movedim(0, dim)
        return moved.reshape((*x.shape[:dim], size * x.shape[dim], *x.shape[dim + 1 :]))

    def applied(operands: Sequence[Value], *lead: Index) -> Value:
        return Value(node.primitive, operands, (*lead, *rest), node.dtype, **options)

    if node.primitive is not CORRELATE and second not in state.mapped:
        return applied((merged(first, 0), state.new[second]), size * outer, channels).reshape(
            (size, *node.shape)
        )
    options["groups"] *= int(size)
    if node.primitive is CORRELATE:
        return applied((merged(first, 1), merged(second, 1)), size * outer, channels).reshape(
            (size, *node.shape)
        )
    result = applied((merged(first, 1), merged(second, 0)), outer, size * channels)
    return result.reshape((outer, size, channels, *rest)).movedim(1, 0)


def _several(
    node: Value, operands: Sequence[Value], shapes: Sequence[Sequence[Index]], **changes: Any
) -> list[Value]:
    options = node.attributes | changes
    types = [(shape, dtype) for shape, (_, dtype) in zip(shapes, options.pop("results"))]
    return markers.several(node.primitive, operands, types, **options)


def _host(state: _Batching, node: Value, *operands: Value) -> list[Value]:
    function, mapped = node.attributes["function"], [x in state.mapped for x in operands]
    shapes = [(state.size, *shape) for shape, _ in node.attributes["results"]]
    count = len(shapes)

    def on_each(*arrays: Any) -> list[Any]:
        samples = range(len(arrays[mapped.index(True)]))
        found = [function(*(x[i, ...] if flag else x for x, flag in zip(arrays, mapped))) for i in samples]
        return [np.array([results[position] for results in found]) for position in range(count)]

    return _several(node, [state.new[x] for x in operands], shapes, function=on_each)


def _routine(state: _Batching, node: Value, *operands: Value) -> list[Value]:
    """The first dimension of a routine's operands and results is a batch already."""
    size, shapes = state.size, [shape for shape, _ in node.attributes["results"]]
    if node.primitive is loops.LOOP:
        return _loop(state, node.attributes["body"], operands)
    if node.primitive is routines.COMPACT:
        mask, (room,) = state.spread(operands[0]), shapes[0]
        ranks = ir.scan("sum", mask.to(dtypes.int64), 1)
        places = ir.where(mask, ir.minimum(ranks - 1, room), room)
        found = ir.scatter_along(
            ir.full((size, room + 1), 0, dtypes.int64), 1, places, ir.iota(mask.shape, 1)
        )
        return [found.narrow(1, 0, room), mask.to(dtypes.int64).sum(1)]
    merged = [state.spread(x).reshape((size * x.shape[0], *x.shape[1:])) for x in operands]
    results = _several(node, merged, [(size * shape[0], *shape[1:]) for shape in shapes])
    return [x.reshape((size, *shape)) for x, shape in zip(results, shapes)]


def _loop(state: _Batching, body: loops.Body, operands: Sequence[Value]) -> list[Value]:
    count, varying = len(body.states), len(body.states) + len(body.rows)
    mapped = [True] * varying + [x in state.mapped for x in operands[varying:]]

    def step(*groups: list[Value]) -> tuple[list[Value], list[Value]]:
        given = [x for group in groups for x in group]
        outputs = batch(lambda own: replace(body.outputs, dict(zip(body.inputs, own))), given, mapped)
        return outputs[:count], outputs[count:]

    states = [*map(state.spread, operands[:count])]
    sequences = [state.spread(x).transpose(0, 1) for x in operands[count:varying]]
    results = loops.loop(step, states, sequences, [state.new[x] for x in operands[varying:]], body.reverse)
    return [x.transpose(0, 1) for group in results for x in group]


def _marker(state: _Batching, node: Value, *operands: Value) -> Any:
    if node.primitive is not markers.OVERRIDE:
        return state.like(node, [state.new[x] for x in operands])
    count = len(node.attributes["results"])
    inputs, mapped = [state.new[x] for x in operands[count:]], [x in state.mapped for x in operands[count:]]
    outputs = [*map(state.spread, operands[:count])]
    return markers.with_gradients(outputs, inputs, _batched_rule(node.attributes["rule"], mapped))


def _batched_rule(rule: GradientRule, mapped: list[bool]) -> GradientRule:
    """An input with no batch gets a gradient that has one, which autodiff then sums."""

    def batched(
        grads: Sequence[Value | None], outputs: Sequence[Value], *inputs: Value
    ) -> list[Value | None]:
        def of_sample(samples: list[Value]) -> list[Value | None]:
            remaining = iter(samples)
            own = [None if grad is None else next(remaining) for grad in grads]
            flowing = rule(own, [next(remaining) for _ in outputs], *(given := list(remaining)))
            return [
                g if g is None else views.sum_to(g, x.shape).expand(x.shape) for g, x in zip(flowing, given)
            ]

        leading = [*(grad for grad in grads if grad is not None), *outputs]
        return batch(of_sample, [*leading, *inputs], [True] * len(leading) + mapped)

    return batched


RULES: dict[Kind, Callable[..., Any]] = {
    Kind.VIEW: _view,
    Kind.PAD: _pad,
    Kind.UPDATE: _update,
    Kind.GATHER: _gather,
    Kind.SCATTER: _scatter,
    Kind.MATMUL: _product,
    Kind.CONVOLUTION: _convolution,
    Kind.HOST: _host,
    Kind.ROUTINE: _routine,
    Kind.MARKER: _marker,
}
