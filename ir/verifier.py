"""The invariants of a graph, which passes rely on. Sizes that are symbols count as their present values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from braze.ir import dtypes
from braze.ir.graph import Graph
from braze.ir.primitives import (
    complex_numbers,
    convolution,
    elementwise,
    markers,
    movement,
    reductions,
    sources,
    views,
)
from braze.ir.symbolic import hint
from braze.ir.value import Kind, Primitive, Value

Extents: TypeAlias = tuple[int, ...]

KEEP_DTYPE = (
    Kind.VIEW,
    Kind.GATHER,
    Kind.PAD,
    Kind.UPDATE,
    Kind.SCATTER,
    Kind.REDUCE,
    Kind.SCAN,
    Kind.CONCAT,
)


class CompilerError(Exception):
    """A fault in braze itself, as opposed to one in the user's program."""


def _hinted(sizes: Sequence[Any]) -> Extents:
    return tuple(map(hint, sizes))


def _without(shape: Extents, dim: int) -> Extents:
    return shape[:dim] + shape[dim + 1 :]


def _is_slice(part: Extents, whole: Extents, dim: int, step: int) -> bool:
    fits = 0 <= dim < len(part) == len(whole) and step >= 1
    return fits and _without(part, dim) == _without(whole, dim) and (part[dim] - 1) * step < whole[dim]


def _are_dims(dims: Sequence[int], shape: Extents) -> bool:
    return len(set(dims)) == len(dims) > 0 and set(dims) <= set(range(len(shape)))


def _convolves(image: Extents, weight: Extents, response: Extents, windows: Any, groups: int) -> bool:
    spatial = (_hinted(windows.sizes), _hinted(windows.kernel), _hinted(windows.counts))
    channels = (image[0], image[1], weight[0]) == (response[0], weight[1] * groups, response[1])
    return channels and (image[2:], weight[2:], response[2:]) == spatial


# Each takes the result's shape and the operands', then the attributes, and says whether they agree.
SHAPE_RULES: dict[Primitive, Callable[..., bool]] = {
    sources.CONSTANT: lambda out, *, value: out == (),
    sources.IOTA: lambda out: len(out) == 1,
    views.RESHAPE: lambda out, x: math.prod(out) == math.prod(x),
    views.PERMUTE: lambda out, x, *, order: (
        sorted(order) == [*range(len(x))] and out == (*(x[i] for i in order),)
    ),
    views.EXPAND: lambda out, x: len(x) <= len(out) and all(a in (1, b) for a, b in zip(x[::-1], out[::-1])),
    views.NARROW: lambda out, x, start, *, dim, step: start == () and _is_slice(out, x, dim, step),
    views.FLIP: lambda out, x, *, dims: out == x and _are_dims(dims, x),
    movement.PAD: lambda out, x, fill, *, before: (
        fill == ()
        and all(0 <= hint(low) <= whole - part for low, whole, part in zip(before, out, x, strict=True))
    ),
    movement.CONCAT: lambda out, first, *rest, dim: (
        0 <= dim < len(out)
        and all(len(x) == len(out) and _without(x, dim) == _without(out, dim) for x in (first, *rest))
        and sum(x[dim] for x in (first, *rest)) == out[dim]
    ),
    movement.UPDATE: lambda out, x, new, start, *, dim, step: (
        (out, start) == (x, ()) and _is_slice(new, x, dim, step)
    ),
    movement.GATHER: lambda out, x, *indices: len(x) > 0 and indices == (out,) * len(x),
    movement.SCATTER: lambda out, x, new, *indices, combine, **promises: (
        out == x and indices == (new,) * len(x) and combine in (None, *reductions.COMBINERS)
    ),
    reductions.REDUCE: lambda out, x, *, combine, dims: (
        combine in reductions.COMBINERS
        and _are_dims(dims, x)
        and out == tuple(1 if dim in dims else extent for dim, extent in enumerate(x))
    ),
    reductions.SCAN: lambda out, x, *, combine, dim: (
        combine in reductions.COMBINERS and out == x and _are_dims([dim], x)
    ),
    reductions.MATMUL: lambda out, a, b: (
        len(a) >= 2 and b[:-1] == (*a[:-2], a[-1]) and out == (*a[:-1], b[-1])
    ),
    convolution.CONVOLVE: lambda out, x, w, *, windows, groups: _convolves(x, w, out, windows, groups),
    convolution.CONVOLVE_TRANSPOSED: lambda out, y, w, *, windows, groups: _convolves(
        out, w, y, windows, groups
    ),
    convolution.CORRELATE: lambda out, x, y, *, windows, groups: _convolves(x, out, y, windows, groups),
    complex_numbers.INTERLEAVE: lambda out, real, imag: out == (*real, 2) and real == imag,
    markers.STORE: lambda out, x, *, row_major: out == x,
}


def attributes_of(primitive: Primitive) -> Sequence[str]:
    """Return the names of the attributes that a primitive with a shape rule needs."""
    if primitive not in SHAPE_RULES:
        return ()
    code = SHAPE_RULES[primitive].__code__
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]


def _shape_fault(node: Value) -> str | None:
    shape, shapes = _hinted(node.shape), [_hinted(operand.shape) for operand in node.operands]
    if any(extent < 0 for extent in shape):
        return "has a negative size"
    if node.kind is Kind.ELEMENTWISE:
        if len(shapes) != node.primitive.arity:
            return f"has {len(shapes)} operands, not {node.primitive.arity}"
        return None if set(shapes) == {shape} else "has an operand of another shape, which needs an `expand`"
    if (rule := SHAPE_RULES.get(node.primitive)) is None:
        return None
    if missing := [name for name in attributes_of(node.primitive) if name not in node.attributes]:
        return f"lacks the attribute {missing[0]!r}"
    try:
        if rule(shape, *shapes, **{name: node.attributes[name] for name in attributes_of(node.primitive)}):
            return None
    except (TypeError, ValueError, IndexError, AttributeError):
        return "has the wrong number of operands, or a malformed attribute"
    return "has a shape that does not follow from its operands and attributes"


def _dtype_fault(node: Value) -> str | None:
    primitive, types = node.primitive, [operand.dtype for operand in node.operands]
    if any(dtype.is_complex for dtype in (node.dtype, *types)):
        return None  # It is checked once it has been split.
    wanted = types[0] if node.kind in KEEP_DTYPE or primitive is markers.STORE else node.dtype
    alike, indices = types[:1], types[:0]
    if isinstance(primitive, elementwise.Elementwise):
        alike, wanted = types, dtypes.bool_ if primitive.compares else types[0]
        if primitive.takes != "any" and types[0].is_floating_point != (primitive.takes == "float"):
            return f"is not defined for {types[0].name}"
    elif primitive is elementwise.WHERE:
        alike, wanted = types[1:], types[1]
        if types[0] is not dtypes.bool_:
            return "needs a bool condition"
    elif primitive is elementwise.BITCAST and types[0].itemsize != node.dtype.itemsize:
        return "changes the width of its elements"
    elif primitive is sources.IOTA:
        wanted = dtypes.int64
    elif node.kind in (Kind.MATMUL, Kind.CONVOLUTION):
        alike, wanted = types, dtypes.computed_in(types[0])
    elif node.kind in (Kind.CONCAT, Kind.PAD):
        alike = types
    elif node.kind in (Kind.UPDATE, Kind.SCATTER):
        alike, indices = types[:2], types[2:]
    elif node.kind is Kind.GATHER or primitive is views.NARROW:
        indices = types[1:]
    computes = isinstance(primitive, elementwise.Elementwise) or node.kind in (Kind.REDUCE, Kind.SCAN)
    if computes and types[0].is_half:
        return "computes in a half type, and needs a `cast` to float32 first"
    if len(set(alike)) > 1:
        return "mixes dtypes"
    if any(dtype is not dtypes.int64 for dtype in indices):
        return "needs int64 indices"
    return None if node.dtype is wanted else f"must have the dtype {wanted.name}"


def fault_of(node: Value) -> str | None:
    """Say what is wrong with a value, given its operands."""
    return _shape_fault(node) or _dtype_fault(node)


def verify(graph: Graph, after: str) -> None:
    declared, network = {*graph.inputs, *graph.numbers}, graph.network
    if strays := set(network).symmetric_difference(graph.nodes):
        raise CompilerError(f"after the {after} pass, the network and the outputs disagree on {strays.pop()}")
    for node in graph.nodes:
        edges = {key: operand for operand, keys in network.pred[node].items() for key in keys}
        if edges != dict(enumerate(node.operands)):
            fault: str | None = "has operands that its edges do not show"
        elif node.primitive in (sources.PARAMETER, sources.NUMBER) and node not in declared:
            fault = "is not an input of the graph"
        else:
            fault = fault_of(node)
        if fault:
            raise CompilerError(f"after the {after} pass, {node} of {list(node.operands)} {fault}")
