"""Making sparse tensors from their indices and values."""

from __future__ import annotations

import contextlib
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor, alias
from braze.ir import dtypes
from braze.sparse.patterns import COO, CSC, CSR, INDEX_NAMES, Pattern
from braze.sparse.tensors import packed


class check_sparse_tensor_invariants(contextlib.ContextDecorator):
    """Say whether the constructors read their indices to check them. Operations always check their range."""

    _enabled = False

    def __init__(self, enable: bool = True) -> None:
        self.state, self.outer = enable, list[bool]()

    @staticmethod
    def is_enabled() -> bool:
        return check_sparse_tensor_invariants._enabled

    @staticmethod
    def enable() -> None:
        check_sparse_tensor_invariants._enabled = True

    @staticmethod
    def disable() -> None:
        check_sparse_tensor_invariants._enabled = False

    def __enter__(self) -> None:
        self.outer.append(self.is_enabled())
        check_sparse_tensor_invariants._enabled = self.state

    def __exit__(self, *details: object) -> None:
        check_sparse_tensor_invariants._enabled = self.outer.pop()


def _extent(indices: Tensor) -> int:
    return int(indices.max()) + 1 if indices.numel() else 0


def _finished(
    name: str, pattern: Pattern, values: Tensor, size: Any, requires_grad: bool, check: bool | None,
    pin_memory: bool | None,
) -> Tensor:  # fmt: skip
    expected = (pattern.count, *size[len(pattern.shape) :])
    if values.shape != expected:
        raise RuntimeError(
            f"{name}: {pattern.count} entries of a tensor of size {list(size)} need values of size "
            f"{list(expected)}, not {list(values.shape)}"
        )
    result = packed(pattern, values.pin_memory() if pin_memory else values, name.title().replace("_", ""))
    if (check_sparse_tensor_invariants.is_enabled() if check is None else check) and not values.is_meta:
        pattern.check()
    return result.requires_grad_() if requires_grad else result


def sparse_coo_tensor(
    indices: Any = None, values: Any = None, size: Any = None, *, dtype: Any = None, device: Any = None,
    pin_memory: bool | None = False, requires_grad: bool = False, check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:  # fmt: skip
    """Make a tensor whose `values` lie at the columns of `indices`. Repeated positions add up."""
    if values is None:
        size = tuple(indices if size is None else size)
        indices, values = braze.empty(len(size), 0), braze.empty(0, dtype=dtype, device=device)
    values = braze.as_tensor(values, dtype=dtype, device=device)
    indices = alias(braze.as_tensor(indices, dtype=dtypes.int64, device=values.device))
    values = values if values.ndim else values.reshape(1)
    if indices.ndim != 2:
        raise RuntimeError(f"sparse_coo_tensor: indices must be sparse_dim x nnz, not {list(indices.shape)}")
    size = (*map(_extent, indices), *values.shape[1:]) if size is None else tuple(size)
    if len(size) != len(indices) + values.ndim - 1:
        raise RuntimeError(
            f"sparse_coo_tensor: the size {list(size)} does not have {len(indices)} sparse "
            f"and {values.ndim - 1} dense dimensions"
        )
    pattern = Pattern(COO, size[: len(indices)], indices, coalesced=bool(is_coalesced))
    return _finished("sparse_coo_tensor", pattern, values, size, requires_grad, check_invariants, pin_memory)


def sparse_compressed_tensor(
    compressed_indices: Any, plain_indices: Any, values: Any, size: Any = None, *, dtype: Any = None,
    layout: Any = None, device: Any = None, pin_memory: bool | None = False, requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:  # fmt: skip
    """Make a matrix in the layout `sparse_csr` or `sparse_csc`."""
    if layout not in (CSR, CSC):
        raise NotImplementedError(f"sparse_compressed_tensor: the layout {layout} is not supported")
    name = f"{layout.name}_tensor"
    values = braze.as_tensor(values, dtype=dtype, device=device)
    starts, plain = (
        alias(x.to(values.device))
        if isinstance(x, Tensor)
        else braze.tensor(x, dtype=dtypes.int64, device=values.device)
        for x in (compressed_indices, plain_indices)
    )
    if starts.ndim > 1 and plain.ndim > 1:
        raise NotImplementedError(f"{name}: batches of compressed matrices are not supported")
    if (starts.ndim, plain.ndim) != (1, 1) or {starts.dtype, plain.dtype} not in (
        {dtypes.int32},
        {dtypes.int64},
    ):
        raise RuntimeError(
            f"{name}: {' and '.join(INDEX_NAMES[layout])} must be vectors, both int32 or int64"
        )
    if size is None:
        size = (*(len(starts) - 1, _extent(plain))[:: 1 if layout is CSR else -1], *values.shape[1:])
    if len(size) < 2 or size[layout is CSC] != len(starts) - 1:
        raise RuntimeError(f"{name}: {len(starts)} {INDEX_NAMES[layout][0]} do not fit the size {list(size)}")
    pattern = Pattern(layout, size[:2], starts, plain)
    return _finished(name, pattern, values, size, requires_grad, check_invariants, pin_memory)


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any
) -> Tensor:
    """Make a matrix whose row `i` has the entries from `crow_indices[i]` up to the next row's."""
    return _of_layout(CSR, crow_indices, col_indices, values, size, **options)


def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any
) -> Tensor:
    """Make a matrix whose column `i` has the entries from `ccol_indices[i]` up to the next column's."""
    return _of_layout(CSC, ccol_indices, row_indices, values, size, **options)


def _of_layout(own: Any, *parts: Any, layout: Any = None, **options: Any) -> Tensor:
    if layout not in (None, own):
        raise RuntimeError(f"{own.name}_tensor: the layout must be {own}, not {layout}")
    return sparse_compressed_tensor(*parts, layout=own, **options)


def restored(layout: Any, data: Any) -> Tensor:
    """Rebuild a tensor from a file, which is not trusted. The oldest files do not say what is coalesced."""
    if layout is not COO:
        return sparse_compressed_tensor(*data, layout=layout, check_invariants=True)
    indices, values, size, coalesced = data if len(data) == 4 else (*data, False)
    return sparse_coo_tensor(indices, values, size, is_coalesced=coalesced, check_invariants=True)
