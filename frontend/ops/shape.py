"""Repeating, flipping, rolling, padding and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.registry import method, publish
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor
from braze.core.tensor.view_kinds import contiguous_strides
from braze.ir import Dims, Index, Operand, Shape, Value, dtypes
from braze.ops.creation import arange
from braze.ops.joining import stack
from braze.ops.views import integers


@composite
def _repeat(input: Value, repeats: Shape) -> Value:
    if len(repeats) < input.ndim or any(count < 0 for count in repeats):
        raise RuntimeError(f"needs a count of 0 or more for each of {input.ndim} dimensions, not {repeats}")
    shape = (1,) * (len(repeats) - input.ndim) + input.shape
    spaced = input.reshape([size for extent in shape for size in (1, extent)])
    copies = spaced.expand([size for pair in zip(repeats, shape) for size in pair])
    return copies.reshape([count * extent for count, extent in zip(repeats, shape)])


@method
def repeat(self: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """Repeat the whole tensor along each dimension."""
    return _repeat(self, integers(counts or (repeats,)))


@publish()
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """Repeat the whole tensor along its last dimensions."""
    repeats = integers(counts or (dims,))
    return _repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


@composite(keeps_layout=True)
def _flip(input: Value, dims: Dims) -> Value:
    return ir.flip(input, dims)


@publish()
def flip(input: Tensor, *flipped: Any, dims: Any = None) -> Tensor:
    """Reverse the order along some dimensions."""
    return _flip(input, integers(flipped or (dims,)))


@publish()
def flipud(input: Tensor) -> Tensor:
    """Reverse the order of the rows."""
    if input.ndim < 1:
        raise RuntimeError("flipud: the input must have at least 1 dimension")
    return _flip(input, 0)


@publish()
def fliplr(input: Tensor) -> Tensor:
    """Reverse the order of the columns."""
    if input.ndim < 2:
        raise RuntimeError(f"fliplr: the input must have at least 2 dimensions, not {input.ndim}")
    return _flip(input, 1)


@method
def __reversed__(self: Tensor) -> Any:
    return _flip(self, 0)


@composite(keeps_layout=result_strides.channels_last)
def _roll(input: Value, shifts: Shape, dims: tuple[int, ...]) -> Value:
    for shift, dim in zip(shifts, dims):
        if shift != 0:
            kept = input.shape[dim] - shift
            input = ir.concat([input.narrow(dim, kept, shift), input.narrow(dim, 0, kept)], dim)
    return input


@publish()
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """Shift elements along dimensions, wrapping them round."""
    amounts, along = integers((shifts,)), () if dims is None else integers((dims,))
    if not along and len(amounts) == 1:
        return roll(input.reshape(-1), amounts, 0).view(input.shape)
    if not amounts or len(amounts) != len(along):
        raise RuntimeError(f"roll: shifts {list(amounts)} and dimensions {list(along)} must align")
    along = tuple(ir.wrap_dim(dim, input.ndim) for dim in along)
    return _roll(input, tuple(shift % (input.size(dim) or 1) for shift, dim in zip(amounts, along)), along)


@publish()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn the plane of two dimensions by `k` right angles."""
    valid = [dim % input.ndim for dim in dims if -input.ndim <= dim < input.ndim]
    if len(dims) != 2 or len(set(valid)) != 2:
        raise RuntimeError(f"rot90: {list(dims)} are not two distinct dimensions of a {input.ndim}-D tensor")
    flipped = _flip(input, [(), dims[1], tuple(dims), dims[0]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


@publish(method=False)
def broadcast_shapes(*shapes: Any) -> Size:
    """Return the shape that these broadcast to."""
    given = [integers((shape,)) for shape in shapes]
    if any(extent < 0 for shape in given for extent in shape):
        raise RuntimeError(f"broadcast_shapes: negative size in {given}")
    return Size(map(int, ir.broadcast_shapes(*given)))


@publish(method=False)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """View tensors at their common shape."""
    shape = ir.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


@publish(method=False)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Spread each vector over a grid with a dimension for each."""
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
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """List every choice of one element from each vector."""
    if any(x.ndim != 1 for x in tensors):
        raise RuntimeError(f"cartesian_prod: expected vectors, not shapes {[list(x.shape) for x in tensors]}")
    return tensors[0] if len(tensors) == 1 else stack([grid.flatten() for grid in meshgrid(*tensors)], 1)


@publish(method=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """List every choice of `r` elements of a vector."""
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
    if not input.dtype.is_inexact:
        return ir.sum_to(input.to(dtypes.int64), size)
    return ir.sum_to(input.widened(), size).to(input.dtype)


@method
def sum_to_size(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """Add up the dimensions along which `size` would broadcast to this shape."""
    shape = integers(sizes if size is None else (*sizes, size))
    return self if self.ndim and shape == self.shape else _sum_to_size(self, shape)


@publish(method=False)
@composite
def constant_pad_nd(input: Value, pad: Shape, value: Operand = 0) -> Value:
    """Extend or cut the last dimensions, filling with one value."""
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
    """Turn flat positions into an index for each dimension of a shape."""
    extents = integers((shape,))
    if indices.dtype.category != dtypes.INTEGER:
        raise TypeError(f"unravel_index: expected integer indices, not {indices.dtype}")
    if min(extents, default=0) < 0:
        raise ValueError(f"unravel_index: negative size in {list(extents)}")
    return tuple(
        indices.long() // step % extent for extent, step in zip(extents, contiguous_strides(extents))
    )
