"""Between layouts, dtypes and devices, and the other operations that only move a sparse tensor's entries."""

from __future__ import annotations

import functools
import math
from typing import Any

import braze
from braze import ir
from braze.core.tensor.constants import preserve_format, strided
from braze.core.tensor.tensors import Tensor, alias
from braze.sparse.history import is_masked, tracked
from braze.sparse.patterns import COO, CSC, CSR, Pattern
from braze.sparse.tensors import (
    HANDLERS,
    SparseTensor,
    assembled,
    handles,
    is_sparse,
    looked_up,
    packed,
    refuse,
    summed,
    unpacked,
)  # fmt: skip


def same(gradient: Tensor) -> Tensor:
    return gradient


def in_layout(layout: Any, pattern: Pattern, values: Tensor) -> tuple[Pattern, Tensor]:
    if layout is pattern.layout:
        return pattern, values
    if layout is COO:
        return summed(pattern, values)
    if len(pattern.shape) != 2:
        refuse(f"to_{layout.name}", f" of {len(pattern.shape)} sparse dimensions, as batches would have")
    pattern, values = summed(pattern if layout is CSR else pattern.transposed(0, 1), values)
    return pattern.compressed(layout), values


def _nonzero_entries(dense: Tensor, count: int) -> tuple[Pattern, Tensor]:
    if not (0 < count <= dense.ndim or count == dense.ndim == 0):
        raise RuntimeError(f"to_sparse: a tensor of {dense.ndim} dimensions cannot have {count} sparse ones")
    kept = (dense != 0).reshape(*dense.shape[:count], math.prod(dense.shape[count:])).any(-1)
    pattern = Pattern(COO, kept.shape, kept.nonzero().t().contiguous(), coalesced=True)
    return pattern, pattern.picked(dense)


@handles("to_sparse")
def to_sparse(
    input: Any, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None,
    dense_dim: int | None = None,
) -> Tensor:  # fmt: skip
    layout = layout or COO
    if layout not in (COO, CSR, CSC) or blocksize is not None:
        raise NotImplementedError(f"to_sparse: {layout}{' in blocks' * bool(blocksize)} is not supported")
    count = sparse_dim if dense_dim is None else input.ndim - dense_dim
    if not is_sparse(input):
        entries = _nonzero_entries(alias(input), input.ndim if count is None else count)
        result = assembled(*in_layout(layout, *entries))
        return tracked(result, "ToSparse", (input, lambda gradient: gradient.to_dense()))
    if count not in (None, input.sparse_dim()):
        raise RuntimeError(f"to_sparse: the number of sparse dimensions cannot change to {count}")
    if (own := input.layout) is layout:
        return input  # type: ignore[no-any-return]
    result = assembled(*in_layout(layout, input._cell.pattern, input._cell.values.clone()))
    return tracked(result, "ToSparse", (input, lambda x: to_sparse(x, layout=own) if is_sparse(x) else x))


for _layout in COO, CSR, CSC:
    HANDLERS[f"to_{_layout.name}"] = lambda input, dense_dim=None, layout=_layout: to_sparse(
        input, layout=layout, dense_dim=dense_dim
    )


def added_to(dense: Tensor, pattern: Pattern, values: Tensor) -> Tensor:
    flat = dense.reshape(math.prod(pattern.shape), *values.shape[1:])
    return flat.index_add(0, pattern.positions(), values).reshape(dense.shape)


@handles("to_dense")
def to_dense(input: SparseTensor, dtype: Any = None, *, masked_grad: bool | None = True) -> Any:
    if dtype is not None:
        raise RuntimeError("to_dense: a sparse tensor takes no dtype")
    zeros = input._cell.values.new_zeros(input.shape)
    if masked_grad is not False or is_masked(input):
        return added_to(zeros, *unpacked(input))
    return tracked(alias(added_to(zeros, input._cell.pattern, input._cell.values)), "ToDense", (input, same))


@handles("coalesce")
def coalesce(input: SparseTensor) -> Tensor:
    if input.is_coalesced():
        return input
    return tracked(assembled(*summed(input._cell.pattern, input._cell.values)), "Coalesce", (input, same))


@handles("sparse_mask")
def sparse_mask(input: Tensor, mask: Any) -> Tensor:
    if not is_sparse(mask) or mask.shape != input.shape:
        raise RuntimeError(f"sparse_mask: the mask must be a sparse tensor of size {list(input.shape)}")
    return packed(mask._cell.pattern, looked_up(input, mask._cell.pattern).clone(), "SparseMask")


@handles("transpose", "swapdims", "swapaxes")
def transpose(input: SparseTensor, dim0: int, dim1: int) -> Tensor:
    first, second = (ir.wrap_dim(dim, input.ndim) for dim in (dim0, dim1))
    if first == second:
        return input
    pattern = input._cell.pattern
    if max(first, second) >= len(pattern.shape):
        raise RuntimeError(
            f"transpose: {dim0} and {dim1} must be among the {len(pattern.shape)} sparse dimensions"
        )
    values = input._cell.values
    result = assembled(pattern.transposed(first, second), values.clone() if input.is_sparse else values)
    return tracked(result, "Transpose", (input, lambda gradient: gradient.transpose(first, second)))


@handles("t", "T")
def t(input: SparseTensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, not {input.ndim}")
    return transpose(input, 0, -1)


HANDLERS["mT"] = lambda input: transpose(input, -2, -1)


def _with_values(input: SparseTensor, values: Tensor, name: str) -> Tensor:
    return tracked(assembled(input._cell.pattern.copied(values.device), values), name, (input, same))


def _converted(name: str, input: Any, *arguments: Any, **options: Any) -> Any:
    """Convert the values as the dense method of that name does."""

    def dense(argument: Any) -> Any:
        return argument._cell.values if is_sparse(argument) else argument

    if options.get("memory_format") not in (None, preserve_format):
        refuse(name, " with a memory_format")
    if name == "type" and not arguments and not options:
        return ".sparse.".join(dense(input).type().rsplit(".", 1))
    values = getattr(dense(input), name)(*map(dense, arguments), **options)
    if not is_sparse(input):
        return values
    return input if values is dense(input) else _with_values(input, values, name.title())


for _name in (
    "bfloat16", "bool", "byte", "cdouble", "cfloat", "char", "clone", "cpu", "cuda", "double", "float",
    "half", "int", "long", "pin_memory", "short", "to", "type", "type_as",
):  # fmt: skip
    HANDLERS[_name] = functools.partial(_converted, _name)


@handles("zeros_like")
def zeros_like(
    input: SparseTensor, *, layout: Any = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    values = braze.zeros_like(input._cell.values[:0], **options)
    if layout is strided:
        return values.new_zeros(input.shape, requires_grad=requires_grad)
    zeros = assembled(input._cell.pattern.emptied().copied(values.device), values)
    return to_sparse(zeros, layout=layout or input.layout).requires_grad_(requires_grad)
