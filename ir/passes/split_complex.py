"""Write complex values as real ones. Needs an inlined graph.

Arithmetic runs on the two parts. In memory they alternate, so a complex input or output becomes a real one
with a last dimension of 2.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.complex_functions import FUNCTIONS, Parts, bilinear, mul, of_real
from braze.ir.graph import Graph
from braze.ir.primitives import markers, routines
from braze.ir.primitives.complex_numbers import AS_COMPLEX, AS_REAL, interleave
from braze.ir.primitives.elementwise import CAST
from braze.ir.primitives.sources import CONSTANT, PARAMETER, parameter
from braze.ir.primitives.views import NARROW, PERMUTE, RESHAPE
from braze.ir.value import Kind, Value


class _Split:
    """A complex value, as its parts or as pairs. Either is made from the other when it is asked for."""

    def __init__(self, given: Parts | Value) -> None:
        self.paired = isinstance(given, Value)
        vars(self)["pairs" if self.paired else "parts"] = given

    @functools.cached_property
    def parts(self) -> Parts:
        return Parts(self.pairs.select(-1, 0), self.pairs.select(-1, 1))

    @functools.cached_property
    def pairs(self) -> Value:
        return interleave(*self.parts)


def split_complex(graph: Graph) -> Graph:
    if not any(node.dtype.is_complex for node in (*graph.inputs, *graph.nodes)):
        return graph
    new: dict[Value, Any] = {
        x: _Split(parameter((*x.shape, 2), x.dtype.to_real())) for x in graph.inputs if x.dtype.is_complex
    }
    for node in graph.nodes:
        if node not in new:
            new[node] = _rewritten(node, [new[operand] for operand in node.operands])

    def stored(values: Sequence[Value]) -> list[Value]:
        return [_in_memory(new.get(x, x)) for x in values]

    return Graph(stored(graph.inputs), graph.numbers, stored(graph.outputs), stored(graph.checks))


def _in_memory(value: Any) -> Value:
    return value.pairs if isinstance(value, _Split) else value


def _rewritten(node: Value, operands: list[Any]) -> Any:
    primitive = node.primitive
    if primitive is markers.OVERRIDE:
        return operands
    if primitive is markers.PICK and isinstance(operands[0], list):
        return operands[0][node.attributes["position"]]
    if primitive is markers.DETACH:
        return operands[0]
    types = [dtype for _, dtype in node.attributes.get("results", ())]
    if not any(x.is_complex for x in (node.dtype, *types, *(x.dtype for x in node.operands))):
        return node.with_operands(operands)
    if node.kind is Kind.HOST:
        return _on_host(node, operands)
    if primitive is AS_REAL:
        return operands[0].pairs
    if primitive is AS_COMPLEX or node.kind is Kind.FOURIER:
        pairs = operands[0] if primitive is AS_COMPLEX else _fourier(node, _in_memory(operands[0]))
        return _Split(pairs) if node.dtype.is_complex else pairs
    if operands and getattr(operands[0], "paired", False) and (moved := _moved(node, *operands)) is not None:
        return _Split(moved)
    result = _by_parts(node, [x.parts if isinstance(x, _Split) else x for x in operands])
    return _Split(result) if isinstance(result, Parts) else result


def _moved(node: Value, first: _Split, *rest: Any) -> Value | None:
    """Keep what lies in memory as pairs, so that a write to a few elements moves only those."""
    pairs, options = first.pairs, node.attributes
    if node.primitive is RESHAPE:
        return pairs.reshape((*node.shape, 2))
    if node.primitive is PERMUTE:
        return pairs.permute((*options["order"], node.ndim))
    if node.primitive is NARROW:
        return ir.narrow(pairs, options["dim"], rest[0], node.shape[options["dim"]], options["step"])
    if node.kind is Kind.UPDATE:
        return ir.update(pairs, rest[0].pairs, options["dim"], rest[1], options["step"])
    if node.kind is Kind.SCATTER and options["combine"] != "prod":
        new = rest[0].pairs
        return ir.scatter(
            pairs, new, [*(x.unsqueeze(-1) for x in rest[1:]), ir.iota(new.shape, -1)], **options
        )
    return None


def _by_parts(node: Value, operands: list[Any]) -> Parts | Value:
    real = node.dtype.to_real()

    def like(*own: Value) -> Value:
        return Value(node.primitive, own, node.shape, real, **node.attributes)

    if node.primitive is CONSTANT:
        value = node.attributes["value"]
        return Parts(ir.constant(value.real, real), ir.constant(value.imag, real))
    if node.primitive is CAST:
        (source,) = operands
        if node.dtype is dtypes.bool_:
            return ir.ne(source.real, 0) | ir.ne(source.imag, 0)
        return source.map(lambda x: x.to(real)) if isinstance(source, Parts) else of_real(source.to(real))
    if node.kind is Kind.ELEMENTWISE:
        return FUNCTIONS[node.primitive.name](*operands)
    if node.kind in (Kind.MATMUL, Kind.CONVOLUTION):
        return bilinear(like, *operands)
    if node.attributes.get("combine") == "prod":
        return _product(node, *operands)
    assert node.primitive is not PARAMETER
    return Parts(*(like(*(x[part] if isinstance(x, Parts) else x for x in operands)) for part in (0, 1)))


def _product(node: Value, z: Parts, *scattered: Any) -> Parts:
    if node.kind is Kind.SCATTER:
        # Factors arrive in any order, so magnitudes multiply and angles add.
        new, *at = scattered
        size = ir.scatter(ir.hypot(*z), ir.hypot(*new), at, "prod")
        angle = ir.scatter(ir.atan2(z.imag, z.real), ir.atan2(new.imag, new.real), at, "sum")
        touched = ir.scatter(ir.full(size.shape, False, dtypes.bool_), ir.as_value(True), at)
        return FUNCTIONS["where"](touched, Parts(size * ir.cos(angle), size * ir.sin(angle)), z)  # type: ignore[return-value]

    def padded(z: Parts, dim: int, before: int, after: int) -> Parts:
        widths = [(before, after) if other == dim else (0, 0) for other in range(node.ndim)]
        return Parts(ir.pad(z.real, widths, 1), ir.pad(z.imag, widths, 0))

    # Each round doubles the number of factors in an element.
    for dim in node.attributes["dims"] if node.kind is Kind.REDUCE else [node.attributes["dim"]]:
        for round in range((int(z.real.shape[dim]) - 1).bit_length()):
            if node.kind is Kind.SCAN:
                z = mul(padded(z, dim, 1 << round, -(1 << round)), z)
            else:
                half = (z.real.shape[dim] + 1) // 2
                z = padded(z, dim, 0, int(z.real.shape[dim]) % 2)
                z = mul(*(Parts(*(x.narrow(dim, start, half) for x in z)) for start in (0, half)))
            z = z.map(lambda x: markers.store(x, False))
    return z


def _fourier(node: Value, x: Value) -> Value:
    options = dict(node.attributes)
    dim, shape = options.pop("dim"), node.operands[0].shape
    lines = x.reshape(
        (ir.product(shape[:dim]), shape[dim], ir.product(shape[dim + 1 :]), *x.shape[len(shape) :])
    )
    return routines.transformed(lines, **options).reshape(node.shape + (2,) * node.dtype.is_complex)


def _on_host(node: Value, operands: list[Any]) -> list[Any]:
    function: Callable[..., Any] = node.attributes["function"]
    given, results = [x.dtype for x in node.operands], node.attributes["results"]
    made = [dtype for _, dtype in results]

    def paired(*arrays: Any) -> list[Any]:
        found = function(
            *(x.view(own.numpy)[..., 0] if own.is_complex else x for x, own in zip(arrays, given))
        )
        return [
            np.array(x, own.numpy, order="C")[..., None].view(own.to_real().numpy) if own.is_complex else x
            for x, own in zip(found, made)
        ]

    types = [(shape + (2,) * dtype.is_complex, dtype.to_real()) for shape, dtype in results]
    options = {name: x for name, x in node.attributes.items() if name != "results"} | {"function": paired}
    picks = markers.several(node.primitive, [*map(_in_memory, operands)], types, **options)
    return [_Split(x) if dtype.is_complex else x for x, dtype in zip(picks, made)]
