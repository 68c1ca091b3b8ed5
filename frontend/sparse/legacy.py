"""The constructors by dtype, such as `sparse.FloatTensor(indices, values, size)`."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.sparse.creation import sparse_coo_tensor


class _Constructor(type):
    dtype: Any

    def __call__(cls, *arguments: Any, device: Any = None) -> Tensor:
        if not (arguments and isinstance(arguments[0], Tensor)):
            size = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple) else arguments
            return sparse_coo_tensor(size=size or (0,), dtype=cls.dtype, device=device)
        if len(arguments) < 2:
            raise TypeError(f"sparse.{cls.__name__}: expected indices and values, or a size")
        # As in PyTorch, the values keep their own dtype.
        return sparse_coo_tensor(*arguments, device=device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_sparse and value.dtype is cls.dtype


def __getattr__(name: str) -> _Constructor:
    if not name.endswith("Tensor"):
        raise AttributeError(name)
    return _Constructor(name, (), {"dtype": getattr(braze, name)().dtype})
