"""Operations that return views."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from braze import ir
from braze.core.recording import host_memory, viewing
from braze.core.recording.applying import storage_call, track_only
from braze.core.recording.registry import (
    also_named,
    attach,
    attribute,
    described,
    method,
    publish,
    takes_axis,
)
from braze.core.tensor import constants
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor, alias
from braze.core.tensor.view_kinds import BITCAST, DIAGONAL, EXPAND, NARROW, PERMUTE, RESHAPE, UNFOLD
from braze.ir import dtypes
from braze.ops.complex_numbers import conj
from braze.ops.conversion import row_major_copy

_ONLY_INT = frozenset([int])


def integers(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """Accept sizes or dimensions given one by one or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)):
        arguments = tuple(arguments[0])
    return arguments if _ONLY_INT.issuperset(map(type, arguments)) else tuple(map(operator.index, arguments))


def _as_dtype(tensor: Tensor, dtype: dtypes.dtype) -> Any:
    if dtype is tensor.dtype:
        return viewing.view(tensor, "view", (RESHAPE, (), tensor._layout.type.shape))
    if dtype.itemsize != tensor.dtype.itemsize or dtype.is_complex or tensor.dtype.is_complex:
        return reinterpreted(tensor, dtype)
    return viewing.view(alias(tensor), "view", (BITCAST, (dtype,), ()))


def reinterpreted(tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    """View memory as elements of another width, which the IR cannot express: the two tensors share it."""
    old, new = tensor.dtype.itemsize, dtype.itemsize
    if not tensor.ndim or (tensor.stride(-1) != 1 and tensor.numel()):
        raise RuntimeError(f"view: {tensor.dtype} as {dtype} needs a last dimension with a stride of 1")
    in_bytes = [old * n for n in (*tensor.stride()[:-1], tensor.shape[-1], tensor.storage_offset())]
    if any(n % new for n in in_bytes):
        raise RuntimeError(f"view: the last size, strides and offset must be whole numbers of {dtype}")
    *strides, last, offset = (n // new for n in in_bytes)
    shared, owner = host_memory.export(tensor)
    shape, device = (*tensor.shape[:-1], last), tensor._layout.device
    address = shared.buffer.address + offset * new
    result = host_memory.import_memory(address, shape, (*strides, 1), dtype, device, owner, shared.writable)
    result._counter = tensor._counter
    return result


@method
def view(self: Tensor, *shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """View the same storage with another shape or dtype."""
    if len(shape) == 1 and isinstance(shape[0], (dtypes.dtype, constants.unsupported_dtype)):
        dtype = shape[0]
    if dtype is not None:
        return _as_dtype(self, constants.checked_dtype(dtype, self.dtype))
    sizes = integers(shape or (size,))
    result = viewing.view(self, "view", (RESHAPE, (), sizes))
    if result is None:
        raise RuntimeError(
            f"view: size {list(sizes)} is not compatible with the tensor's size {list(self.shape)} "
            f"and stride {list(self.stride())}. Use .reshape(...) instead."
        )
    return result


@publish()
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """Give the elements another shape, as a view if the strides allow it."""
    step = (RESHAPE, (), integers(sizes or (shape,)))
    result = viewing.view(input, "view", step)
    return viewing.view(row_major_copy(input), "view", step) if result is None else result


@publish()
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """View the dimensions in another order."""
    return viewing.view(input, "permute", (PERMUTE, integers(order or (dims,)), ()))


@publish()
def t(input: Tensor) -> Tensor:
    """View a matrix transposed."""
    if input.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {input.ndim}D")
    return viewing.view(input, "t", (PERMUTE, (1, 0)[2 - input.ndim :], ()))


@attribute
def T(self: Tensor) -> Tensor:
    """The view with all dimensions reversed."""
    return permute(self, tuple(reversed(range(self.ndim))))


@method
def expand(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """View dimensions of size 1 as longer ones, with no copy."""
    return viewing.view(self, "expand", (EXPAND, (), integers(sizes or (size,))))


@publish()
def unsqueeze(input: Tensor, dim: Any = None, *, axis: Any = None) -> Tensor:
    """View with a new dimension of size 1."""
    shape = input._layout.type.shape
    dim = ir.wrap_dim(dim if axis is None else axis, len(shape) + 1)
    return viewing.view(input, "unsqueeze", (RESHAPE, (dim,), (*shape[:dim], 1, *shape[dim:])))


@publish()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """View one position of a dimension, without that dimension."""
    if not input.ndim:
        raise IndexError("select() cannot be applied to a 0-dim tensor.")
    dim, index = ir.wrap_dim(dim, input.ndim), operator.index(index)
    size = input._layout.type.shape[dim]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} with size {size}")
    return viewing.view(input, "select", (NARROW, (dim, 1), ()), index % size)


@publish()
@takes_axis
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """View each position of a dimension."""
    if not input.ndim:
        raise IndexError("unbind() cannot be applied to a 0-dim tensor.")
    return viewing.split_views(input, "unbind", ir.wrap_dim(dim, input.ndim), None)


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("iteration over a 0-d tensor")
    if self.requires_grad:
        return iter(unbind(self))
    return (viewing.view(self, "select", (NARROW, (0, 1), ()), index) for index in range(len(self)))


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """View with another tensor's shape."""
    return view(self, other.shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """Reshape to another tensor's shape."""
    return reshape(self, other.shape)


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """Expand to another tensor's shape."""
    return expand(self, other.shape)


@publish()
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """View the tensor at a larger shape."""
    return expand(input, size)


@publish("transpose", "swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """View with two dimensions swapped."""
    ndim = len(input._layout.shape)
    order = list(range(ndim or 1))
    dim0, dim1 = ir.wrap_dim(dim0, ndim), ir.wrap_dim(dim1, ndim)
    order[dim0], order[dim1] = dim1, dim0
    return viewing.view(input, "transpose", (PERMUTE, tuple(order[:ndim]), ()))


@publish()
@also_named(dim0="axis0", dim1="axis1")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """NumPy's name for `transpose`."""
    return transpose(input, axis0, axis1)


@attribute
def mT(input: Tensor) -> Tensor:
    """The view of each matrix transposed."""
    if input.ndim == 1:
        raise RuntimeError("mT, mH and adjoint() need a matrix or a batch of matrices, not a 1-D tensor")
    return transpose(input, -2, -1) if input.ndim else t(input)


@publish()
def adjoint(input: Tensor) -> Tensor:
    """View each matrix transposed and conjugated."""
    return conj(mT(input))


@attribute
def H(self: Tensor) -> Tensor:
    """The view of a matrix transposed and conjugated."""
    if self.ndim not in (0, 2):
        raise RuntimeError(f"H needs a matrix, not a {self.ndim}-D tensor")
    return conj(t(self))


attach(mH=property(adjoint))


@publish("movedim", "moveaxis")
def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    """View some dimensions at other positions."""
    sources, places = (
        [ir.wrap_dim(dim, input.ndim) for dim in integers((x,))] for x in (source, destination)
    )
    if not len(set(sources)) == len(sources) == len(places) == len(set(places)):
        raise RuntimeError(f"movedim: {source} and {destination} must name equally many distinct dimensions")
    moved, rest = dict(zip(places, sources)), (dim for dim in range(input.ndim) if dim not in sources)
    return permute(input, [moved[place] if place in moved else next(rest) for place in range(input.ndim)])


@publish()
def squeeze(input: Tensor, *dims: Any, dim: Any = None, axis: Any = None) -> Tensor:
    """View without dimensions of size 1."""
    shape = input._layout.type.shape
    named = dims or (dim if axis is None else axis,)
    chosen = ir.wrap_dims(None if named[0] is None else integers(named), len(shape))
    kept = tuple([extent for place, extent in enumerate(shape) if extent != 1 or place not in chosen])
    return viewing.view(input, "squeeze", (RESHAPE, (), kept))


@publish()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dimensions into one."""
    shape = input._layout.type.shape
    start, end = ir.wrap_dim(start_dim, len(shape)), ir.wrap_dim(end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} cannot come after end_dim {end_dim}")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@publish()
def ravel(input: Tensor) -> Tensor:
    """Return all elements in one contiguous dimension."""
    return view(input.contiguous(), input.numel())


@publish()
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """View one dimension as several."""
    dim, shape = ir.wrap_dim(dim, input.ndim), input._layout.type.shape
    if not shape or not sizes:
        raise RuntimeError("unflatten: needs a tensor with dimensions, and at least one size")
    return view(input, (*shape[:dim], *ir.infer_shape(integers((sizes,)), shape[dim]), *shape[dim + 1 :]))


@publish()
def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    """View `length` positions of a dimension, from `start` on."""
    if not input.ndim:
        raise RuntimeError("narrow() cannot be applied to a 0-dim tensor.")
    dim, start, length = ir.wrap_dim(dim, input.ndim), operator.index(start), operator.index(length)
    size = input._layout.type.shape[dim]
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for a dimension of size {size}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: start {start} and length {length} do not fit a dimension of size {size}")
    return viewing.view(input, "slice", (NARROW, (dim, 1), (length,)), start)


@publish()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """View a diagonal of two dimensions, as the last."""
    dims = (ir.wrap_dim(dim1, input.ndim), ir.wrap_dim(dim2, input.ndim))
    if dims[0] == dims[1]:
        raise RuntimeError(f"diagonal: the dimensions {dim1} and {dim2} cannot be identical")
    if offset:
        dim = dims[offset > 0]
        skipped = min(abs(offset), input.shape[dim])
        input = narrow(input, dim, skipped, input.shape[dim] - skipped)
    return viewing.view(input, "diagonal", (DIAGONAL, dims, ()))


@method
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """View the sliding windows of a dimension, along a new last one."""
    dim, (size, step) = ir.wrap_dim(dimension, self.ndim), integers((size, step))
    extent = self.shape[dim] if self.ndim else 1
    if not 0 <= size <= extent or step <= 0:
        raise RuntimeError(f"unfold: cannot take windows of {size} in steps of {step} from {extent} elements")
    if not self.ndim:
        return narrow(unsqueeze(self, 0), 0, 0, size)
    return viewing.view(self, "unfold", (UNFOLD, (dim, size, step), ()))


@publish()
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """View the storage with any sizes, strides and offset."""
    offset = input.storage_offset() if storage_offset is None else operator.index(storage_offset)
    sizes, strides = integers((size,)), integers((stride,))
    if not sizes and not strides:
        return select(as_strided(input, (1,), (1,), offset), 0, 0)
    result = viewing.strided_view(input, sizes, strides, offset)
    if modes.grad_enabled and input.requires_grad and input._base is not None:
        # The gradient passes through the input, so it reaches no element of the base outside the input.
        result._base_edge = input._base._edge
        call = storage_call("as_strided", input._layout, result._layout, None)
        track_only(call, [input], input._starts + result._starts, [result])
    return result


def _extent(tensor: Tensor, dim: int, name: str) -> tuple[int, int]:
    shape = tensor._layout.type.shape
    if not shape:
        raise RuntimeError(f"{name} expects at least a 1-dimensional tensor")
    dim = ir.wrap_dim(dim, len(shape))
    return dim, shape[dim]


@publish()
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a dimension into views of listed lengths."""
    (dim, extent), lengths = _extent(input, dim, "split"), integers((split_sizes,))
    if sum(lengths) != extent or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: the sizes {list(lengths)} must be non-negative and sum to {extent}")
    return viewing.split_views(input, "split_with_sizes", dim, lengths)


@publish("split", "unsafe_split")
@takes_axis
def split(
    tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None
) -> tuple[Tensor, ...]:
    """Cut a dimension into views of one length, or of listed lengths."""
    size = split_size_or_sections if split_size is None else split_size
    if isinstance(size, (tuple, list)):
        return split_with_sizes(tensor, size, dim)
    (dim, extent), size = _extent(tensor, dim, "split"), operator.index(size)
    if size < 0 or (size == 0 and extent):
        raise RuntimeError(f"split: cannot cut a dimension of size {extent} into pieces of {size}")
    lengths = [min(size, extent - start) for start in range(0, extent, size or 1)]
    return viewing.split_views(tensor, "split", dim, lengths or [0])


@publish("chunk", "unsafe_chunk")
@takes_axis
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a dimension into at most `chunks` views of equal length, the last perhaps shorter."""
    dim, extent = _extent(input, dim, "chunk")
    if chunks <= 0:
        raise RuntimeError(f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    return split(input, -(-extent // chunks) or [0] * chunks, dim)


_takes_cuts = also_named(
    **dict.fromkeys(("indices", "sections", "tensor_indices_or_sections"), "indices_or_sections")
)


@publish()
@takes_axis
@_takes_cuts
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a dimension into a number of views, or at listed positions."""
    (dim, extent), cuts = _extent(input, dim, "tensor_split"), indices_or_sections
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
            raise RuntimeError("tensor_split: the sections must be a long tensor of at most one dimension")
        cuts = cuts.tolist()
    if not isinstance(cuts, (tuple, list)):
        if cuts <= 0:
            raise RuntimeError(f"tensor_split: the number of sections must be larger than 0, got {cuts}")
        cuts = [piece * (extent // cuts) + min(piece, extent % cuts) for piece in range(1, cuts)]
    spans = [range(extent)[start:stop] for start, stop in zip([0, *cuts], [*cuts, extent])]
    return tuple(narrow(input, dim, span.start, len(span)) for span in spans)


def _define_split(name: str, dim: int, least_rank: int, along: str) -> None:
    @described(f"Cut the {along} into equal views, or at listed positions.")
    def split_along(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
        if input.ndim < least_rank:
            raise RuntimeError(f"{name} needs at least {least_rank} dimensions, not {input.ndim}")
        own, count = min(dim, input.ndim - 1), indices_or_sections
        if isinstance(count, int) and (count == 0 or input.shape[own] % count):
            raise RuntimeError(f"{name}: the size {input.shape[own]} is not divisible by {count}")
        return tensor_split(input, count, own)

    publish(name)(_takes_cuts(split_along))


_define_split("vsplit", 0, 2, "rows")
_define_split("hsplit", 1, 1, "columns")
_define_split("dsplit", 2, 3, "third dimension")
