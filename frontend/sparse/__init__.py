"""Sparse tensors in the layouts COO, CSR and CSC, built on dense tensors of indices and values."""

from braze.compat.spellings import extend as _extend
from braze.sparse import members
from braze.sparse.arithmetic import sum
from braze.sparse.creation import check_sparse_tensor_invariants
from braze.sparse.products import addmm, mm

__all__ = ["addmm", "check_sparse_tensor_invariants", "mm", "sum"]
_extend(__name__)
