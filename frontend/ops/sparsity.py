"""The methods that concern sparse tensors, as a dense tensor has them. `braze.sparse` loads on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze.core.recording.registry import attach, described, method, publish
from braze.core.tensor.constants import CONSTANTS
from braze.core.tensor.tensors import Tensor


@publish()
def to_sparse(
    self: Tensor, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None,
    dense_dim: int | None = None,
) -> Tensor:  # fmt: skip
    """Keep the elements that are not zero, as coordinates or in another sparse `layout`."""
    from braze.sparse import conversion

    return conversion.to_sparse(self, sparse_dim, layout=layout, blocksize=blocksize, dense_dim=dense_dim)


@method
def to_sparse_coo(self: Tensor) -> Tensor:
    """Keep the elements that are not zero, as coordinates."""
    return to_sparse(self)


@publish()
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """Keep the elements that are not zero, in compressed rows."""
    return to_sparse(self, layout=CONSTANTS["sparse_csr"], dense_dim=dense_dim)


@method
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """Keep the elements that are not zero, in compressed columns."""
    return to_sparse(self, layout=CONSTANTS["sparse_csc"], dense_dim=dense_dim)


@method
def to_dense(self: Tensor, dtype: Any = None, *, masked_grad: bool | None = True) -> Tensor:
    """Return a tensor that stores every element."""
    return self if dtype is None else self.to(dtype)


@method
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    """Return a sparse tensor of this one's elements where `mask` has entries."""
    from braze.sparse import conversion

    return conversion.sparse_mask(self, mask)


@method
def sparse_dim(self: Tensor) -> int:
    """Count the dimensions that the indices of a sparse tensor span."""
    return 0


@method
def dense_dim(self: Tensor) -> int:
    """Count the dimensions that are stored whole."""
    return self.ndim


def _only_sparse(name: str, summary: str) -> Callable[[Tensor], Any]:
    @described(summary)
    def refuse(self: Tensor) -> Any:
        raise RuntimeError(f"{name} expected a sparse tensor, but got the layout {self.layout}")

    return refuse


_ONLY_SPARSE = {
    "coalesce": "Sort a sparse tensor's coordinates, and add up the entries that share them.",
    "is_coalesced": "Say whether a sparse tensor's coordinates are known to be sorted and distinct.",
    "indices": "Return a coalesced tensor's coordinates, with a row for each sparse dimension.",
    "values": "Return the entries of a coalesced or compressed tensor.",
    "crow_indices": "Return where each row's entries start, in a CSR tensor.",
    "col_indices": "Return the column of each entry of a CSR tensor.",
    "ccol_indices": "Return where each column's entries start, in a CSC tensor.",
    "row_indices": "Return the row of each entry of a CSC tensor.",
    "_indices": "Return a sparse tensor's coordinates, which may repeat.",
    "_values": "Return a sparse tensor's entries, with no history.",
    "_nnz": "Count a sparse tensor's entries.",
}
attach(**{name: _only_sparse(name, summary) for name, summary in _ONLY_SPARSE.items()})
