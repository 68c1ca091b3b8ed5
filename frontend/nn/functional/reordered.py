"""Layer functions that the top-level package offers with other arguments."""

from __future__ import annotations

from typing import Any

from braze.nn import functional
from braze.tensors import Tensor


def dropout(input: Tensor, p: float, train: bool) -> Any:
    return functional.dropout(input, p, train)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    padding = None if padding_idx < 0 else padding_idx
    return functional.embedding(
        indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    )
