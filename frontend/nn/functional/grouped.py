"""Products of groups of rows, each with a matrix of its own, as in a mixture of experts.

Each group's rows are padded to whole tiles, of which there are at most rows / tile + groups. One batched
product then serves all groups, whatever their sizes, and no offset is read on the host.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value, dtypes, symbolic
from braze.ir.primitives.movement import gather_matrices

# Bringing in a group's matrix costs about as much as multiplying this many rows by it, and adding a tile's
# product to its group's about as much as this many. Padding costs a tile for each group.
READ_ROWS, SUM_ROWS = 16, 64


class _Tiles(NamedTuple):
    group: Value  # Of each tile.
    rows: Value  # The row in each place of each tile. Padding names any.
    filled: Value  # Which places are not padding.
    shift: Value  # The padding after each group.


def _passed(marks: Value, amounts: Value | int, count: Index) -> Value:
    """Return, for each position below `count`, the sum of the amounts whose marks it has reached."""
    placed = ir.scatter(
        ir.full((count + 1,), 0, dtypes.int64), ir.full_like(marks, 0) + amounts, [marks], "sum"
    )
    return ir.scan("sum", placed, 0).narrow(0, 0, count)


def _tiles(ends: Value, count: Index, tile: int) -> _Tiles:
    groups = ends.shape[0]
    sizes = ends - ir.pad(ends, [(1, -1)])
    spans = ir.quotient(sizes + (tile - 1), tile)
    last = ir.scan("sum", spans, 0)
    most = (count + symbolic.minimum(groups, count) * (tile - 1)) // tile
    group = ir.minimum(_passed(last, 1, most), groups - 1)
    first, end = (ir.gather(x, [group]).unsqueeze(1) for x in (ends - sizes - (last - spans) * tile, ends))
    rows = first + ir.iota((most, tile), 0) * tile + ir.iota((most, tile), 1)
    return _Tiles(group, ir.minimum(rows, count - 1), rows < end, spans * tile - sizes)


def _tiled(x: Value, tiles: _Tiles) -> Value:
    picked = ir.gather(x, [tiles.rows.unsqueeze(2), ir.iota((1, 1, x.shape[1]), 2)])
    return ir.where(tiles.filled.unsqueeze(2), picked, 0)


def _by_rows(x: Value, matrices: Value, ends: Value, sides: tuple[int, int]) -> Value:
    """Multiply each group of rows by its matrix. Rows of no group give zeros."""
    count, width = x.shape[0], matrices.shape[2]
    if x.numel() == 0 or matrices.numel() == 0:
        result = ir.full((count, width), 0, x.dtype)
    else:
        tiles, row = _tiles(ends, count, sides[0]), ir.iota((count,), 0)
        products = ir.matmul(_tiled(x, tiles), gather_matrices(matrices, tiles.group))
        places = tiles.rows.numel()
        place = ir.minimum(row + _passed(ends, tiles.shift, count), places - 1).unsqueeze(1)
        result = ir.gather(products.reshape((places, width)), [place, ir.iota((1, width), 1)])
        result = ir.where((row < ends.narrow(0, ends.shape[0] - 1, 1)).unsqueeze(1), result, 0)

    def rule(grad: Value, _: Value, x: Value, matrices: Value, ends: Value) -> list[Value | None]:
        return [_by_rows(grad, matrices.mT, ends, sides), _by_depth(x, grad, ends, sides), None]

    return ir.with_gradient(result, [x, matrices, ends], rule)


def _by_depth(left: Value, right: Value, ends: Value, sides: tuple[int, int]) -> Value:
    """Return left[rows].T @ right[rows] for each group of rows."""
    shape = (ends.shape[0], left.shape[1], right.shape[1])
    result = ir.full(shape, 0, dtypes.computed_in(left.dtype))
    if left.numel() != 0 and result.numel() != 0:
        tiles = _tiles(ends, left.shape[0], sides[1])
        products = ir.matmul(_tiled(left, tiles).mT, _tiled(right, tiles), rounded=False)
        at = [tiles.group.reshape((tiles.group.shape[0], 1, 1)), *ir.coordinates(products.shape)[1:]]
        result = ir.scatter(result, products, at, "sum")

    def rule(grad: Value, _: Value, left: Value, right: Value, ends: Value) -> list[Value | None]:
        return [_by_rows(right, grad.mT, ends, sides), _by_rows(left, grad, ends, sides), None]

    return ir.with_gradient(result.to(left.dtype), [left, right, ends], rule)


@composite(name="grouped_mm")
def _grouped(mat_a: Value, mat_b: Value, offs: Value, sides: tuple[int, int]) -> Value:
    if mat_a.dtype is not mat_b.dtype or not mat_a.dtype.is_floating_point:
        raise RuntimeError(f"expected operands of one floating dtype, not {mat_a.dtype} and {mat_b.dtype}")
    if mat_a.shape[-1] != mat_b.shape[-2]:
        raise RuntimeError(f"contraction dimension of mat_a {mat_a.shape} and mat_b {mat_b.shape} must match")
    if offs.ndim != 1 or offs.dtype is not dtypes.int32:
        raise RuntimeError(f"Offsets have to be int32 and 1D, not {offs.dtype} of shape {offs.shape}")
    if any(x.ndim == 3 and x.shape[0] != offs.shape[0] for x in (mat_a, mat_b)):
        raise RuntimeError(f"matrix batch sizes have to match the {offs.shape[0]} offsets")
    count = mat_b.shape[1] if mat_a.ndim == 3 else mat_a.shape[0] if mat_b.ndim == 3 else mat_b.shape[0]
    given = offs.to(dtypes.int64)
    ends = ir.scan("max", ir.minimum(ir.maximum(given, 0), count), 0)
    complaint = ir.Complaint(RuntimeError, "grouped_mm: the offset {value} falls, or is past {size}", count)
    ends = ir.check(ends, ir.ne(ends, given), complaint, given)
    if mat_a.ndim == 3:
        return _by_rows(mat_b.mT, mat_a.mT, ends, sides).mT
    return _by_rows(mat_a, mat_b, ends, sides) if mat_b.ndim == 3 else _by_depth(mat_a.mT, mat_b, ends, sides)


def _side(rows_per_group: float, fixed_rows: int) -> int:
    """Return the power of two that best balances the tiles' fixed cost against their padding."""
    best = min(math.sqrt(rows_per_group * fixed_rows), 2 * rows_per_group)
    return 1 << round(math.log2(max(best, 1)))


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: Any = None,
) -> Tensor:
    """Multiply group by group. `offs` says where each group ends along a 2-D operand."""
    if mat_a.ndim not in (2, 3) or mat_b.ndim not in (2, 3):
        raise RuntimeError(f"grouped_mm: operands have to be 2 or 3d, not {mat_a.ndim}d and {mat_b.ndim}d")
    if (offs is None) != (mat_a.ndim == mat_b.ndim == 3):
        raise RuntimeError(
            "grouped_mm: Have to provide offsets if there is a 2d matrix, or no offset if both are 3d"
        )
    if bias is not None:
        raise RuntimeError("grouped_mm: Bias not supported yet")
    if out_dtype not in (None, mat_a.dtype):
        raise RuntimeError(f"grouped_mm: the output dtype must match `mat_a` dtype, {mat_a.dtype}")
    if offs is None:
        return mat_a.bmm(mat_b)
    count = mat_b.shape[1] if mat_a.ndim == 3 else mat_a.shape[0] if mat_b.ndim == 3 else mat_b.shape[0]
    share = count / max(offs.numel(), 1)
    return _grouped(mat_a, mat_b, offs, (_side(share, READ_ROWS), _side(share, SUM_ROWS)))


def _grouped_mm(
    input: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: Any = None
) -> Tensor:
    """`nn.functional.grouped_mm`, whose options may be given by position."""
    return grouped_mm(input, mat2, offs=offs, bias=bias, out_dtype=out_dtype)
