"""Triangles and diagonals of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import described, method, publish, takes_out
from braze.core.tensor.devices import DeviceLike
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value, dtypes
from braze.ops.creation import arange
from braze.ops.factory_arguments import finish
from braze.ops.views import diagonal


def _diagonal_numbers(x: Value) -> Value:
    if x.ndim < 2:
        raise RuntimeError(f"the input tensor must have at least 2 dimensions, not {x.ndim}")
    rows, columns = ir.coordinates(x.shape[-2:])
    return columns - rows


@publish(inplace=True)
@composite
def triu(input: Value, diagonal: Index = 0) -> Value:
    """Zero each matrix below a diagonal."""
    return ir.where(_diagonal_numbers(input) >= diagonal, input, ir.full_like(input, 0))


@publish(inplace=True)
@composite
def tril(input: Value, diagonal: Index = 0) -> Value:
    """Zero each matrix above a diagonal."""
    return ir.where(_diagonal_numbers(input) <= diagonal, input, ir.full_like(input, 0))


def _define_triangle_indices(name: str, triangle: Callable[..., Any]) -> None:
    @described(f"List the rows and columns of the elements that `{triangle.__name__}` keeps.")
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: Any = None, device: DeviceLike = None, **options: Any
    ) -> Tensor:
        everything = arange(1, device=device).new_ones((row, col), dtype=dtypes.bool_)
        return finish(triangle(everything, offset).nonzero().t().contiguous().to(dtype), name, options)

    publish(name, method=False)(indices)


_define_triangle_indices("triu_indices", triu)
_define_triangle_indices("tril_indices", tril)


@publish()
@composite
def diag_embed(input: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    """Make a matrix of each vector, with the vector on a diagonal."""
    first, second = ir.wrap_dim(dim1, input.ndim + 1), ir.wrap_dim(dim2, input.ndim + 1)
    if first == second:
        raise RuntimeError(f"the dimensions {dim1} and {dim2} cannot be identical")
    line = ir.pad(input, [(0, 0)] * (input.ndim - 1) + [(max(offset, 0), max(-offset, 0))])
    square = line.unsqueeze(-2).expand((*line.shape, line.shape[-1]))
    square = ir.where(ir.eq(_diagonal_numbers(square), offset), square, ir.full_like(square, 0))
    moved, rest = {first: input.ndim - 1, second: input.ndim}, iter(range(input.ndim - 1))
    return square.permute([moved[dim] if dim in moved else next(rest) for dim in range(square.ndim)])


@publish()
@takes_out
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Make a matrix with a vector on its diagonal, or take a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, not a {input.ndim}-D tensor")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@publish()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Make a matrix with all the elements on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@method
def fill_diagonal_(self: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    """Set the main diagonal to one value."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: needs a matrix or equal sizes, not shape {list(self.shape)}")
    for start in range(0, len(self), self.shape[1] + 1) if wrap and self.ndim == 2 else [0]:
        line = self[start:]
        while line.ndim > 1:
            line = diagonal(line)
        line.fill_(fill_value)
    return self
