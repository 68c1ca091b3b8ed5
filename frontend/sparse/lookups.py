"""The sparse gradient of a table lookup, whose cost does not grow with the table."""

from __future__ import annotations

from braze.core.recording.applying import frozen
from braze.core.tensor.tensors import Tensor
from braze.sparse.history import tracked
from braze.sparse.patterns import COO, Pattern
from braze.sparse.tensors import packed


def with_sparse_gradient(rows: Tensor, indices: Tensor, table: Tensor, padding: int | None) -> Tensor:
    """Give the rows that were looked up a history, through which each becomes an entry of the gradient."""
    indices, (count, width) = frozen(indices), table.shape

    def pullback(gradient: Tensor) -> Tensor:
        flat = indices.flatten().long()
        values = gradient.reshape(len(flat), width)
        if padding is not None:
            kept = (flat != padding).nonzero()[:, 0]
            flat, values = flat[kept], values.index_select(0, kept)
        return packed(Pattern(COO, (count,), flat.unsqueeze(0)), values, "EmbeddingGradient")

    return tracked(rows, "Embedding", (table, pullback))
