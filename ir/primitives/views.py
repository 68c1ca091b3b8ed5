"""Views, each a map on indices, and the checks on dimensions and shapes that go with them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.primitives.sources import as_value, full_like
from braze.ir.symbolic import Index, Shape, product, ravel, same, unravel
from braze.ir.value import Dims, Kind, Primitive, Value


def wrap_dim(dim: int, ndim: int) -> int:
    """Count a negative dimension from the end. A 0-d tensor accepts 0 and -1."""
    dim, limit = operator.index(dim), max(ndim, 1)
    if not -limit <= dim < limit:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-limit}, {limit - 1}], but got {dim})"
        )
    return dim % limit


def wrap_dims(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Return the sorted dimensions that `dims` names: all for None, and none of a 0-d tensor."""
    if dims is None:
        return tuple(range(ndim))
    wrapped = sorted(wrap_dim(dim, ndim) for dim in (dims if isinstance(dims, Sequence) else [dims]))
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"a dimension appears more than once in {dims}")
    return tuple(wrapped) if ndim else ()


def broadcast_shapes(*shapes: Sequence[Index]) -> Shape:
    result: list[Index] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for position, extent in enumerate(shape, len(result) - len(shape)):
            if result[position] == 1:
                result[position] = extent
            elif extent != 1 and extent != result[position]:
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise RuntimeError(
                    f"shapes {listed} do not broadcast: size {result[position]} must match size {extent} "
                    f"at non-singleton dimension {position}"
                )
    return tuple(result)


def infer_shape(shape: Sequence[Index], count: Index) -> Shape:
    """Fill in a -1 so that `shape` holds `count` elements."""
    unknown = [position for position, extent in enumerate(shape) if extent < 0]
    known = product(extent for extent in shape if extent >= 0)
    if len(unknown) > 1 or any(shape[position] != -1 for position in unknown):
        raise RuntimeError(f"invalid shape {list(shape)}: only one dimension can be inferred, written -1")
    if unknown and known == 0:
        raise RuntimeError(f"cannot reshape {count} elements into {list(shape)}: the -1 is ambiguous")
    result = tuple(count // known if extent < 0 else extent for extent in shape)
    if product(result) != count:
        raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {count}")
    return result


def same_shape(first: Sequence[Index], second: Sequence[Index]) -> bool:
    return len(first) == len(second) and all(map(same, first, second))


RESHAPE = Primitive("reshape", Kind.VIEW, lambda node, x: x.reshape(node.shape))
RESHAPE.gradient(lambda grad, out, x: [grad.reshape(x.shape)])


def reshape(x: Value, shape: Sequence[Index]) -> Value:
    shape = infer_shape(shape, x.numel())
    return x if same_shape(shape, x.shape) else Value(RESHAPE, (x,), shape, x.dtype)


def _locate_reshape(node: Value, at: Sequence[Index]) -> Sequence[Index]:
    # Runs of dimensions with equal products map on their own, which keeps divisions out of the rest.
    old, new = node.operands[0].shape, node.shape
    result: list[Index] = []
    begin = 0
    for end in range(1, len(new)):
        size = product(new[begin:end])
        for stop in range(len(result), len(old) + 1):
            if same(product(old[len(result) : stop]), size):
                result += unravel(ravel(at[begin:end], new[begin:end]), old[len(result) : stop])
                begin = end
                break
    return [*result, *unravel(ravel(at[begin:], new[begin:]), old[len(result) :])]


RESHAPE.locate = _locate_reshape


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


PERMUTE = Primitive("permute", Kind.VIEW, lambda node, x: x.transpose(node.attributes["order"]))
PERMUTE.gradient(lambda grad, out, x: [grad.permute(inverse_order(out.attributes["order"]))])
PERMUTE.locate = lambda node, at: [at[dim] for dim in inverse_order(node.attributes["order"])]


def permute(x: Value, order: Sequence[int]) -> Value:
    order = tuple(wrap_dim(dim, x.ndim) for dim in order)
    if sorted(order) != list(range(x.ndim)):
        raise RuntimeError(f"{order} is not an ordering of {x.ndim} dimensions")
    if order == tuple(range(x.ndim)):
        return x
    return Value(PERMUTE, (x,), [x.shape[dim] for dim in order], x.dtype, order=order)


EXPAND = Primitive("expand", Kind.VIEW, lambda node, x: np.broadcast_to(x, node.shape))
EXPAND.gradient(lambda grad, out, x: [sum_to(grad, x.shape)])


def expand(x: Value, shape: Sequence[Index]) -> Value:
    extra = len(shape) - x.ndim
    if extra < 0 or any(old != 1 and old != new for old, new in zip(x.shape, shape[extra:])):
        raise RuntimeError(f"cannot expand shape {x.shape} to {tuple(shape)}")
    # Passes know a broadcast dimension by its form, but a size such as `count // rows` may work out to 1.
    plain = [1 if not same(old, new) and old == 1 else old for old, new in zip(x.shape, shape[extra:])]
    x = x if same_shape(plain, x.shape) else reshape(x, plain)
    return x if same_shape(shape, x.shape) else Value(EXPAND, (x,), shape, x.dtype)


def _locate_expand(node: Value, at: Sequence[Index]) -> Sequence[Index]:
    old = node.operands[0].shape
    return [0 if same(extent, 1) else index for extent, index in zip(old, at[len(at) - len(old) :])]


EXPAND.locate = _locate_expand


def sum_to(x: Value, shape: Sequence[Index]) -> Value:
    """Undo a broadcast from `shape` by summing."""
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    dims = [dim for dim, extent in enumerate(padded) if extent == 1 and x.shape[dim] != 1]
    return x.sum(dims).reshape(shape)


def broadcast(*values: Value) -> list[Value]:
    shape = broadcast_shapes(*(value.shape for value in values))
    return [value.expand(shape) for value in values]


def region(dim: int, start: Any, length: int, step: int) -> tuple[slice, ...]:
    return (*[slice(None)] * dim, slice(int(start), int(start) + length * step, step))


def _narrow_reference(node: Value, x: Any, start: Any) -> Any:
    dim, step = node.attributes["dim"], node.attributes["step"]
    return x[region(dim, start, int(node.shape[dim]), step)]


NARROW = Primitive("narrow", Kind.VIEW, _narrow_reference)


def narrow(x: Value, dim: int, start: Value | Index, length: Index, step: int = 1) -> Value:
    """Take `length` elements along `dim`, which must lie within `x`. `start` may be a run-time number."""
    if step == 1 and same(length, x.shape[dim]):
        return x
    shape = (*x.shape[:dim], length, *x.shape[dim + 1 :])
    return Value(NARROW, (x, as_value(start).to(dtypes.int64)), shape, x.dtype, dim=dim, step=step)


def _locate_narrow(node: Value, at: Sequence[Index], start: Index) -> Sequence[Index]:
    dim = node.attributes["dim"]
    return [*at[:dim], start + at[dim] * node.attributes["step"], *at[dim + 1 :]]


NARROW.locate = _locate_narrow


@NARROW.gradient
def _narrow_gradient(grad: Value, out: Value, x: Value, start: Value) -> list[Value | None]:
    return [ir.update(full_like(x, 0), grad, out.attributes["dim"], start, out.attributes["step"]), None]


FLIP = Primitive("flip", Kind.VIEW, lambda node, x: np.flip(x, node.attributes["dims"]))
FLIP.gradient(lambda grad, out, x: [flip(grad, out.attributes["dims"])])
FLIP.locate = lambda node, at: [
    node.shape[dim] - 1 - index if dim in node.attributes["dims"] else index for dim, index in enumerate(at)
]


def flip(x: Value, dims: Dims) -> Value:
    dims = wrap_dims(dims, x.ndim)
    return Value(FLIP, (x,), x.shape, x.dtype, dims=dims) if dims else x
