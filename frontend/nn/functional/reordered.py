"""Layer functions that the top-level package offers with other arguments."""

from __future__ import annotations

from braze.core.tensor.tensors import Tensor
from braze.nn import functional


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, zero each element with probability `p`, and scale the rest up."""
    return functional.dropout(input, p, train)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Look up a row of `weight` for each index."""
    padding = None if padding_idx < 0 else padding_idx
    return functional.embedding(
        indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    )
