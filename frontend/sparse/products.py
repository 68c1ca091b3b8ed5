"""Matrix products with a sparse operand. Their work grows with the entries."""

from __future__ import annotations

from typing import Any

import braze
from braze import ir
from braze.core.recording.applying import frozen
from braze.core.recording.composite import composite
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor, alias
from braze.ir import Shape, Value
from braze.sparse.conversion import in_layout, same
from braze.sparse.history import is_masked, tracked
from braze.sparse.patterns import COO, OUT_OF_RANGE, Pattern
from braze.sparse.tensors import HANDLERS, SparseTensor, handles, is_sparse, packed, refuse, summed, unpacked


@composite(name="sparse_mm", autocast="low")
def _scattered(coordinates: Value, values: Value, dense: Value, shape: Shape) -> Value:
    spread = (values.shape[0], dense.shape[1])
    rows, columns = (
        ir.checked_index(coordinates.narrow(0, dim, 1), size, RuntimeError, OUT_OF_RANGE).reshape(
            (spread[0], 1)
        )
        for dim, size in enumerate(shape)
    )
    terms = values.widened().unsqueeze(1) * ir.gather(dense.widened(), [columns, ir.iota(spread, 1)])
    zeros = ir.full((shape[0], spread[1]), 0, terms.dtype)
    return ir.scatter(zeros, terms, [rows, ir.iota(spread, 1)], "sum").to(dense.dtype)


def _by_dense(sparse: Any, dense: Tensor, masked: bool) -> Any:
    """Unless `masked`, the sparse operand's gradient is dense wherever that could be seen, as in PyTorch."""
    whole = not masked and not is_masked(sparse)
    pattern, values = unpacked(alias(sparse, SparseTensor) if whole else sparse)
    result: Tensor = _scattered(pattern.coordinates(), values, dense, pattern.shape)
    if not whole:
        return result
    factor = frozen(dense)
    return tracked(
        alias(result), "Mm", (result, same), (sparse, lambda gradient: gradient.to(factor.dtype) @ factor.mH)
    )


def _by_sparse(left: Any, right: Any) -> Any:
    """Pair each entry on the left with those in the row on the right that its column names."""
    (first, factors), (second, values) = unpacked(left), summed(*unpacked(right))
    (rows, inner), (lines, columns) = first.coordinates(), second.coordinates()
    starts, ends = (braze.searchsorted(lines, inner, right=side) for side in (False, True))
    counts = ends - starts
    own = braze.repeat_interleave(counts)
    other = braze.arange(len(own), device=own.device) + (ends - counts.cumsum(0))[own]
    pairs = Pattern(COO, (left.shape[0], right.shape[1]), braze.stack([rows[own], columns[other]]))
    return packed(*in_layout(left.layout, *summed(pairs, factors[own] * values[other])), "Mm")


@handles("mm")
def _mm(input: Any, mat2: Any, *, masked: bool = False) -> Any:
    if input.ndim != 2 or mat2.ndim != 2 or input.shape[1] != mat2.shape[0]:
        raise RuntimeError(f"mm: cannot multiply {list(input.shape)} by {list(mat2.shape)}")
    if input.dtype is not mat2.dtype and not modes.autocast:
        raise RuntimeError(f"mm: expected one dtype, not {input.dtype} and {mat2.dtype}")
    if any(is_sparse(x) and x.dense_dim() for x in (input, mat2)):
        refuse("mm", " that have dense dimensions")
    if not is_sparse(input):
        return _by_dense(mat2.t(), input.t(), masked).t().contiguous() if is_sparse(mat2) else input.mm(mat2)
    return _by_sparse(input, mat2) if is_sparse(mat2) else _by_dense(input, mat2, masked)


def mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Any:
    """Multiply two matrices. A sparse operand's gradient is sparse, with that operand's entries."""
    if reduce != "sum":
        raise NotImplementedError(f"sparse.mm: reduce={reduce!r} is not supported")
    return _mm(mat1, mat2, masked=True)


@handles("matmul", "__matmul__")
def matmul(input: Any, other: Any) -> Any:
    if other.ndim == 1 and not is_sparse(other):
        return _mm(input, other.unsqueeze(1)).squeeze(1)
    if input.ndim not in (0, 2) and not is_sparse(input):
        rows = input.reshape(input.shape[:-1].numel(), input.shape[-1])
        return _mm(rows, other).reshape(*input.shape[:-1], other.shape[-1])
    if max(input.ndim, other.ndim) > 2:
        refuse("matmul", " in batches")
    return _mm(input, other)


@handles("mv")
def mv(input: Any, vec: Any) -> Any:
    if vec.ndim != 1:
        raise RuntimeError(f"mv: expected a vector, not the size {list(vec.shape)}")
    return matmul(input, vec)


def _plus(input: Any, product: Any, beta: Any, alpha: Any) -> Any:
    input = input if is_sparse(input) else input.expand(product.shape)
    return product * alpha if beta == 0 else (input * beta).add(product, alpha=alpha)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """Return `beta * mat + alpha * sparse.mm(mat1, mat2)`."""
    return _plus(mat, mm(mat1, mat2), beta, alpha)


@handles("addmm")
def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return _plus(input, _mm(mat1, mat2), beta, alpha)


@handles("linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    product = matmul(input, weight.t())
    return product if bias is None else product + bias


def spmm(input: Tensor, mat2: Tensor) -> Any:
    """Multiply two matrices, as `mm` does."""
    return _mm(input, mat2)


dsmm = spmm
HANDLERS["__rmatmul__"] = lambda input, other: matmul(other, input)
