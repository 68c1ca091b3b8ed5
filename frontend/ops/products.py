"""Matrix, vector and batched products."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.core.tensor.layout import Layout
from braze.ir import Operand, Value, dtypes
from braze.ops.arithmetic import define_operator
from braze.ops.values import converted, reject_bool

product = functools.partial(composite, autocast="low")


def _matmul_saves(layouts: Sequence[Layout], position: int) -> Saves:
    """PyTorch folds batches into matrices, by a view or a copy."""
    ranks = [len(layout.shape) for layout in layouts]
    viewed = Saves.UNSTATED if max(ranks) <= 2 or (position == 1 and ranks[1] <= 2) else Saves.VIEWS
    return viewed | Saves.INPUTS if ranks[position] <= 2 and max(ranks) <= 3 else viewed


@publish()
@product(saves=_matmul_saves)
def matmul(input: Value, other: Value) -> Value:
    """Multiply matrices or vectors, broadcasting over batches."""
    reject_bool(input)
    return ir.matmul(input, other)


define_operator("matmul", matmul)


def _multiplied(left: Value, right: Value, ranks: tuple[int, int], rounded: bool = True) -> Value:
    """Multiply operands that must have exactly these numbers of dimensions, and do not broadcast."""
    reject_bool(left)
    if (left.ndim, right.ndim) != ranks or left.shape[:-2] != right.shape[:-2]:
        raise RuntimeError(
            f"expected a {ranks[0]}-d and a {ranks[1]}-d tensor{' of one batch size' * (ranks[0] > 2)}, "
            f"not shapes {left.shape} and {right.shape}"
        )
    return ir.matmul(left, right, rounded)


@publish()
@product(saves=Saves.INPUTS)
def mm(input: Value, mat2: Value) -> Value:
    """Multiply two matrices."""
    return _multiplied(input, mat2, (2, 2))


@publish()
@product(saves=Saves.INPUTS)
def bmm(input: Value, mat2: Value) -> Value:
    """Multiply two batches of matrices, with no broadcasting."""
    return _multiplied(input, mat2, (3, 3))


@publish()
@product(saves=Saves.INPUTS)
def mv(input: Value, vec: Value) -> Value:
    """Multiply a matrix by a vector."""
    return _multiplied(input, vec, (2, 1))


@publish()
@composite(saves=Saves.INPUTS)
def dot(input: Value, tensor: Value) -> Value:
    """Multiply two vectors, and add up the products."""
    # The product checks the operands; a reduction computes it, since that fuses with what makes them.
    dtype = _multiplied(input, tensor, (1, 1)).dtype
    return (input.widened() * tensor.widened()).sum().to(dtype)


@publish()
@composite
def vdot(input: Value, other: Value) -> Value:
    """Like `dot`, with the first vector conjugated."""
    return dot(ir.conj(input), other)


@publish("outer", "ger")
@composite
def outer(input: Value, vec2: Value) -> Value:
    """Make the matrix of all products of two vectors' elements."""
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(f"expected two vectors, not shapes {input.shape} and {vec2.shape}")
    return input.unsqueeze(1) * vec2


def _scaled(term: Value, scale: Operand | None, dtype: dtypes.dtype) -> Value:
    return term if scale is None else ir.where(ir.eq(scale, 0), False, term * converted(scale, dtype))


def _added(
    base: Value, term: Value, dtype: dtypes.dtype, beta: Operand | None, alpha: Operand | None
) -> Value:
    """Return beta * base + alpha * term. As in BLAS, a scale of zero hides NaN in what it multiplies."""
    if base.dtype is not dtype:
        raise RuntimeError(f"all tensors must have the same dtype, but got {base.dtype} and {dtype}")
    return (_scaled(base.widened().expand(term.shape), beta, dtype) + _scaled(term, alpha, dtype)).to(dtype)


@publish(inplace=True)
@product(saves=Saves.INPUTS)
def addmm(
    input: Value, mat1: Value, mat2: Value, *, beta: Operand | None = None, alpha: Operand | None = None
) -> Value:
    """Compute beta * input + alpha * (mat1 @ mat2)."""
    return _added(input, _multiplied(mat1, mat2, (2, 2), False), mat1.dtype, beta, alpha)


@publish(inplace=True)
@product(saves=Saves.INPUTS)
def addmv(
    input: Value, mat: Value, vec: Value, *, beta: Operand | None = None, alpha: Operand | None = None
) -> Value:
    """Compute beta * input + alpha * (mat @ vec)."""
    return _added(input, _multiplied(mat, vec, (2, 1), False), mat.dtype, beta, alpha)


@publish(inplace=True)
@product(saves=Saves.INPUTS)
def baddbmm(
    input: Value, batch1: Value, batch2: Value, *, beta: Operand | None = None, alpha: Operand | None = None
) -> Value:
    """Compute beta * input + alpha * (batch1 @ batch2)."""
    return _added(input, _multiplied(batch1, batch2, (3, 3), False), batch1.dtype, beta, alpha)


@publish(inplace=True)
@product(saves=Saves.INPUTS)
def addbmm(
    input: Value, batch1: Value, batch2: Value, *, beta: Operand | None = None, alpha: Operand | None = None
) -> Value:
    """Add the sum of a batch of matrix products to `input`, each scaled."""
    return _added(input, _multiplied(batch1, batch2, (3, 3), False).sum(0), batch1.dtype, beta, alpha)


@publish(inplace=True)
@composite
def addr(
    input: Value, vec1: Value, vec2: Value, *, beta: Operand | None = None, alpha: Operand | None = None
) -> Value:
    """Add the outer product of two vectors to `input`, each scaled."""
    dtype = ir.result_type(input, vec1, vec2)
    term = outer(converted(vec1, dtype), converted(vec2, dtype))
    # Here only `beta` hides NaN.
    term = term if alpha is None else term * converted(alpha, dtype)
    return _added(input.to(dtype), term, dtype, beta, None)


@publish()
@product
def inner(input: Value, other: Value) -> Value:
    """Take dot products along the last dimensions, for every pair of rows."""
    if not input.ndim or not other.ndim:
        return input * other
    rows = other.reshape((ir.product(other.shape[:-1]), other.shape[-1]))
    return ir.matmul(input, rows.mT).reshape(input.shape[:-1] + other.shape[:-1])


@publish()
@composite(saves=Saves.VIEWS)
def kron(input: Value, other: Value) -> Value:
    """Take the Kronecker product: a copy of `other` scaled by each element."""
    rank = max(input.ndim, other.ndim)
    left, right = ((*[1] * (rank - x.ndim), *x.shape) for x in (input, other))
    blocks = input.reshape([size for extent in left for size in (extent, 1)])
    blocks = blocks * other.reshape([size for extent in right for size in (1, extent)])
    return blocks.reshape([a * b for a, b in zip(left, right)])


@publish()
@composite
def cross(input: Value, other: Value, dim: int | None = None) -> Value:
    """Take cross products of 3-vectors."""
    if input.dtype is not other.dtype or input.ndim != other.ndim:
        raise RuntimeError(f"both tensors need one dtype and rank, but are {input} and {other}")
    if dim is None:
        dim = next((position for position, extent in enumerate(input.shape) if extent == 3), 0)
    dim = ir.wrap_dim(dim, input.ndim)
    if not input.ndim or input.shape[dim] != 3 or other.shape[dim] != 3:
        raise RuntimeError(
            f"dimension {dim} must have length 3, but shapes are {input.shape} and {other.shape}"
        )

    def turned(x: Value, steps: int) -> Value:
        return ir.gather_along(x.widened(), dim, ir.fmod(ir.iota(x.shape, dim) + steps, 3))

    return (turned(input, 1) * turned(other, 2) - turned(input, 2) * turned(other, 1)).to(input.dtype)


@publish()
@composite(autocast="float32 on cpu")
def trace(input: Value) -> Value:
    """Add up a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"expected a matrix, not shape {input.shape}")
    line = ir.iota([min(input.shape)])
    return ir.gather(input, [line, line]).to(None if input.dtype.is_inexact else dtypes.int64).sum()
