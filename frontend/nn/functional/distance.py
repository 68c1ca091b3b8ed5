"""Distances between vectors."""

from __future__ import annotations

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.nn.functional.common import at_least, floating
from braze.ops.values import reject_complex


@composite(autocast="float32")
def cosine_similarity(x1: Value, x2: Value, dim: int = 1, eps: Operand = 1e-8) -> Value:
    """Compute the cosine of the angle between vectors along a dimension."""

    def unit(x: Value) -> Value:
        squares = (x * x).sum(dim, True)
        length = ir.sqrt(ir.where(ir.eq(squares, 0), 0, squares))
        return x / ir.with_gradient(at_least(length, eps), [length], lambda grad, out, length: [grad])

    dtype = ir.result_type(x1, x2)
    first, second = ir.broadcast(floating(x1.to(dtype)), floating(x2.to(dtype)))
    return (unit(first) * unit(second)).sum(dim).to(dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Compute the p-norm of the difference of each pair of rows."""
    return braze.linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """Compute the p-norm distance between every two rows."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: needs a 2D input and p >= 0, not shape {list(input.shape)} and p={p}")
    reject_complex(input)
    first, second = braze.triu_indices(len(input), len(input), 1, device=input.device)
    if input.numel() == 0:
        return input.sum(1)[first]
    return braze.linalg.vector_norm(input[first] - input[second], p, -1)
