"""Operations that copy elements into a new arrangement."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.composite import composite
from braze.devices import DeviceLike
from braze.ir import Dims, Index, Operand, Shape, Value, dtypes
from braze.layout import contiguous_strides
from braze.ops.creation import arange, finish
from braze.ops.views import as_strided, diagonal, integers, select
from braze.registry import method, publish, takes_out
from braze.size import Size
from braze.tensors import Tensor


def _of_one_type(tensors: Sequence[Value]) -> list[Value]:
    if isinstance(tensors, Value):
        raise TypeError("expected a sequence of tensors, not one tensor")
    if not tensors:
        raise ValueError("expected a non-empty list of Tensors")
    if not all(isinstance(x, Value) for x in tensors):
        raise TypeError("expected a sequence of tensors, but it holds None or another sequence")
    dtype = functools.reduce(dtypes.promote_types, [x.dtype for x in tensors])
    return [x.to(dtype) for x in tensors]


@publish("cat", "concat", "concatenate", method=False)
@composite
def cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    pieces = _of_one_type(tensors)
    if any(piece.ndim == 0 for piece in pieces):
        raise RuntimeError("a zero-dimensional tensor cannot be concatenated")
    # An empty vector joins anything.
    kept = [piece for piece in pieces if piece.ndim != 1 or piece.shape[0] != 0]
    return ir.concat(kept, ir.wrap_dim(dim, kept[0].ndim)) if kept else pieces[0]


@publish(method=False)
@composite
def stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    if isinstance(tensors, Sequence) and not tensors:
        raise RuntimeError("expects a non-empty list of tensors")
    pieces = _of_one_type(tensors)
    for position, piece in enumerate(pieces):
        if piece.shape != pieces[0].shape:
            raise RuntimeError(
                f"expects each tensor to be equal size, but got {list(pieces[0].shape)} at entry 0 "
                f"and {list(piece.shape)} at entry {position}"
            )
    return ir.concat([piece.unsqueeze(dim) for piece in pieces], dim)


def _at_least(tensor: Tensor, rank: int) -> Any:
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(2 if tensor.ndim == 2 else 0)
    return tensor


def _define_at_least(rank: int) -> None:
    def at_least(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return _at_least(tensors[0], rank)
        return tuple(_at_least(x, rank) for x in (tensors[0] if len(tensors) == 1 else tensors))

    publish(f"atleast_{rank}d", method=False)(at_least)


for _rank in (1, 2, 3):
    _define_at_least(_rank)


def _define_stack(name: str, raised: Callable[[Tensor], Any], dim: int) -> None:
    def join(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Any:
        if not len(tensors):
            raise RuntimeError(f"{name} expects a non-empty list of tensors")
        pieces = [raised(x) for x in tensors]
        return cat(pieces, min(dim, pieces[0].ndim - 1), out=out)

    publish(name, method=False)(join)


_define_stack("vstack", lambda x: _at_least(x, 2), 0)
_define_stack("row_stack", lambda x: _at_least(x, 2), 0)
_define_stack("hstack", lambda x: _at_least(x, 1), 1)
_define_stack("dstack", lambda x: _at_least(x, 3), 2)
_define_stack("column_stack", lambda x: x if x.ndim > 1 else x.reshape(x.numel(), 1), 1)


@composite
def _repeat(input: Value, repeats: Shape) -> Value:
    if len(repeats) < input.ndim or any(count < 0 for count in repeats):
        raise RuntimeError(f"needs a count of 0 or more for each of {input.ndim} dimensions, not {repeats}")
    shape = (1,) * (len(repeats) - input.ndim) + input.shape
    spaced = input.reshape([size for extent in shape for size in (1, extent)])
    copies = spaced.expand([size for pair in zip(repeats, shape) for size in pair])
    return copies.reshape([count * extent for count, extent in zip(repeats, shape)])


@method
def repeat(self: Tensor, *counts: Any, repeats: Any = None) -> Any:
    return _repeat(self, integers(counts or (repeats,)))


@publish()
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Any:
    repeats = integers(counts or (dims,))
    return _repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


@composite(keeps_layout=True)
def _flip(input: Value, dims: Dims) -> Value:
    return ir.flip(input, dims)


@publish()
def flip(input: Tensor, *flipped: Any, dims: Any = None) -> Any:
    return _flip(input, integers(flipped or (dims,)))


@publish()
def flipud(input: Tensor) -> Any:
    if input.ndim < 1:
        raise RuntimeError("flipud: the input must have at least 1 dimension")
    return _flip(input, 0)


@publish()
def fliplr(input: Tensor) -> Any:
    if input.ndim < 2:
        raise RuntimeError(f"fliplr: the input must have at least 2 dimensions, not {input.ndim}")
    return _flip(input, 1)


@method
def __reversed__(self: Tensor) -> Any:
    return _flip(self, 0)


@composite
def _roll(input: Value, shifts: Shape, dims: tuple[int, ...]) -> Value:
    for shift, dim in zip(shifts, dims):
        if shift != 0:
            kept = input.shape[dim] - shift
            input = ir.concat([input.narrow(dim, kept, shift), input.narrow(dim, 0, kept)], dim)
    return input


@publish()
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Any:
    amounts, along = integers((shifts,)), () if dims is None else integers((dims,))
    if not along and len(amounts) == 1:
        return roll(input.reshape(-1), amounts, 0).view(input.shape)
    if not amounts or len(amounts) != len(along):
        raise RuntimeError(f"roll: shifts {list(amounts)} and dimensions {list(along)} must align")
    along = tuple(ir.wrap_dim(dim, input.ndim) for dim in along)
    return _roll(input, tuple(shift % (input.size(dim) or 1) for shift, dim in zip(amounts, along)), along)


@publish()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Any:
    valid = [dim % input.ndim for dim in dims if -input.ndim <= dim < input.ndim]
    if len(dims) != 2 or len(set(valid)) != 2:
        raise RuntimeError(f"rot90: {list(dims)} are not two distinct dimensions of a {input.ndim}-D tensor")
    flipped = _flip(input, [(), dims[1], tuple(dims), dims[0]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


def _diagonal_numbers(x: Value) -> Value:
    if x.ndim < 2:
        raise RuntimeError(f"the input tensor must have at least 2 dimensions, not {x.ndim}")
    rows, columns = ir.coordinates(x.shape[-2:])
    return columns - rows


@publish(inplace=True)
@composite
def triu(input: Value, diagonal: Index = 0) -> Value:
    return ir.where(_diagonal_numbers(input) >= diagonal, input, ir.full_like(input, 0))


@publish(inplace=True)
@composite
def tril(input: Value, diagonal: Index = 0) -> Value:
    return ir.where(_diagonal_numbers(input) <= diagonal, input, ir.full_like(input, 0))


def _define_triangle_indices(name: str, triangle: Callable[..., Any]) -> None:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: Any = None, device: DeviceLike = None, **options: Any
    ) -> Any:
        everything = arange(1, device=device).new_ones((row, col), dtype=dtypes.bool_)
        return finish(triangle(everything, offset).nonzero().t().contiguous().to(dtype), name, options)

    publish(name, method=False)(indices)


_define_triangle_indices("triu_indices", triu)
_define_triangle_indices("tril_indices", tril)


@publish()
@composite
def diag_embed(input: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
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
def diag(input: Tensor, diagonal: int = 0) -> Any:
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, not a {input.ndim}-D tensor")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@publish()
def diagflat(input: Tensor, offset: int = 0) -> Any:
    return diag_embed(input.reshape(-1), offset)


@method
def fill_diagonal_(self: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: needs a matrix or equal sizes, not shape {list(self.shape)}")
    for start in range(0, len(self), self.shape[1] + 1) if wrap and self.ndim == 2 else [0]:
        line = self[start:]
        while line.ndim > 1:
            line = diagonal(line)
        line.fill_(fill_value)
    return self


@publish(method=False)
def block_diag(*tensors: Tensor) -> Any:
    if not tensors:
        return arange(0.0).unsqueeze(0)
    return _block_diag(tensors)


@composite
def _block_diag(tensors: Sequence[Value]) -> Value:
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError("the tensors must have 2 or fewer dimensions")
    blocks = [x.reshape((1,) * (2 - x.ndim) + x.shape) for x in _of_one_type(tensors)]
    widths = [block.shape[1] for block in blocks]
    rows = [ir.pad(x, [(0, 0), (sum(widths[:n]), sum(widths[n + 1 :]))]) for n, x in enumerate(blocks)]
    return ir.concat(rows, 0)


@publish(method=False)
def broadcast_shapes(*shapes: Any) -> Size:
    given = [integers((shape,)) for shape in shapes]
    if any(extent < 0 for shape in given for extent in shape):
        raise RuntimeError(f"broadcast_shapes: negative size in {given}")
    return Size(map(int, ir.broadcast_shapes(*given)))


@publish(method=False)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = ir.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


@publish(method=False)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    lines = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)) else tensors
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if len({(x.dtype, x.device) for x in lines}) != 1 or any(x.ndim > 1 for x in lines):
        raise RuntimeError("meshgrid: expected 0-D or 1-D tensors of one dtype and device")
    places = list(range(len(lines)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    shape = [lines[place].numel() for place in places]
    return tuple(
        x.view([x.numel() if dim == place else 1 for dim in range(len(shape))]).expand(shape)
        for x, place in zip(lines, places)
    )


@publish(method=False)
def cartesian_prod(*tensors: Tensor) -> Any:
    if any(x.ndim != 1 for x in tensors):
        raise RuntimeError(f"cartesian_prod: expected vectors, not shapes {[list(x.shape) for x in tensors]}")
    return tensors[0] if len(tensors) == 1 else stack([grid.flatten() for grid in meshgrid(*tensors)], 1)


@publish(method=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Any:
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations: expected a vector and r >= 0, not {list(input.shape)} and {r}")
    if not r:
        return input.new_empty(0)
    positions = meshgrid([arange(len(input), device=input.device)] * r)
    ordered = positions[0] >= 0
    for earlier, later in zip(positions, positions[1:]):
        ordered = ordered & (earlier <= later if with_replacement else earlier < later)
    return stack([grid[ordered] for grid in meshgrid([input] * r)], 1)


@composite
def _sum_to_size(input: Value, size: Shape) -> Value:
    if len(size) > input.ndim or any(new not in (1, old) for new, old in zip(size[::-1], input.shape[::-1])):
        raise RuntimeError(f"size {list(size)} is not expandable to size {list(input.shape)}")
    if not input.dtype.is_floating_point:
        return ir.sum_to(input.to(dtypes.int64), size)
    return ir.sum_to(input.widened(), size).to(input.dtype)


@method
def sum_to_size(self: Tensor, *size: Any) -> Any:
    return self if self.ndim and integers(size) == self.shape else _sum_to_size(self, integers(size))


def _with_part(input: Tensor, src: Tensor, part_of: Callable[[Tensor], Any], name: str) -> Any:
    result = input.clone()
    part = part_of(result)
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: src has shape {list(src.shape)} but the part has {list(part.shape)}")
    part.copy_(src)
    return result


@publish()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Any:
    return _with_part(input, src, lambda x: select(x, dim, index), "select_scatter")


@publish()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    key = (slice(None),) * ir.wrap_dim(dim, input.ndim) + (slice(start, end, step),)
    return _with_part(input, src, lambda x: x[key], "slice_scatter")


@publish()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return _with_part(input, src, lambda x: diagonal(x, offset, dim1, dim2), "diagonal_scatter")


@publish()
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    if not input.is_contiguous() or input.storage_offset():
        raise NotImplementedError("as_strided_scatter: the input must be contiguous from the storage's start")
    return _with_part(input, src, lambda x: as_strided(x, size, stride, storage_offset), "as_strided_scatter")


@publish(method=False)
@composite
def constant_pad_nd(input: Value, pad: Shape, value: Operand = 0) -> Value:
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"needs a pair of widths for at most {input.ndim} dimensions, not {list(pad)}")
    widths: list[tuple[Index, Index]] = [(0, 0)] * (input.ndim - len(pad) // 2)
    widths += zip(pad[-2::-2], pad[::-2])
    if any(
        extent + min(before, 0) + min(after, 0) < 0 for extent, (before, after) in zip(input.shape, widths)
    ):
        raise RuntimeError(f"the widths {list(pad)} trim more than the shape {list(input.shape)} holds")
    return ir.pad(input, widths, value)


@publish(method=False)
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    extents = integers((shape,))
    if indices.dtype.category != dtypes.INTEGER:
        raise TypeError(f"unravel_index: expected integer indices, not {indices.dtype}")
    if min(extents, default=0) < 0:
        raise ValueError(f"unravel_index: negative size in {list(extents)}")
    return tuple(
        indices.long() // step % extent for extent, step in zip(extents, contiguous_strides(extents))
    )
