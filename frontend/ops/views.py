"""Operations that return views."""

from __future__ import annotations

import operator
from typing import Any

from braze import aliasing, ir
from braze.layout import EXPAND, NARROW, PERMUTE, RESHAPE
from braze.ops.conversion import row_major_copy
from braze.registry import attribute, method, publish
from braze.tensors import Tensor


def integers(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """Accept sizes or dimensions given one by one or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)):
        arguments = tuple(arguments[0])
    return tuple(map(operator.index, arguments))


@method
def view(self: Tensor, *shape: Any) -> Any:
    result = aliasing.view(self, "view", (RESHAPE, (), integers(shape)))
    if result is None:
        raise RuntimeError(
            f"view: size {list(integers(shape))} is not compatible with the tensor's size {list(self.shape)} "
            f"and stride {list(self.stride())}. Use .reshape(...) instead."
        )
    return result


@publish()
def reshape(input: Tensor, *shape: Any) -> Any:
    step = (RESHAPE, (), integers(shape))
    result = aliasing.view(input, "view", step)
    return aliasing.view(row_major_copy(input), "view", step) if result is None else result


@publish()
def permute(input: Tensor, *dims: Any) -> Any:
    return aliasing.view(input, "permute", (PERMUTE, integers(dims), ()))


@publish()
def t(input: Tensor) -> Any:
    if input.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {input.ndim}D")
    return aliasing.view(input, "t", (PERMUTE, (1, 0)[2 - input.ndim :], ()))


@attribute
def T(self: Tensor) -> Any:
    return permute(self, *reversed(range(self.ndim)))


@method
def expand(self: Tensor, *sizes: Any) -> Any:
    return aliasing.view(self, "expand", (EXPAND, (), integers(sizes)))


@publish()
def unsqueeze(input: Tensor, dim: int) -> Any:
    dim, shape = ir.wrap_dim(dim, input.ndim + 1), input._layout.type.shape
    return aliasing.view(input, "unsqueeze", (RESHAPE, (dim,), (*shape[:dim], 1, *shape[dim:])))


@publish()
def select(input: Tensor, dim: int, index: int) -> Any:
    if not input.ndim:
        raise IndexError("select() cannot be applied to a 0-dim tensor.")
    dim, index = ir.wrap_dim(dim, input.ndim), operator.index(index)
    size = input._layout.type.shape[dim]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} with size {size}")
    return aliasing.view(input, "select", (NARROW, (dim, 1), ()), index % size)


@publish()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    if not input.ndim:
        raise IndexError("unbind() cannot be applied to a 0-dim tensor.")
    return aliasing.split_views(input, "unbind", ir.wrap_dim(dim, input.ndim), None)
