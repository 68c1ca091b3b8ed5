"""The views, each with storage of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze.core.recording.registry import described, publish, takes_out
from braze.core.tensor.tensors import Tensor
from braze.ir import wrap_dim
from braze.ops import complex_numbers, views
from braze.ops.conversion import row_major_copy


def sliced(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return input[(*[slice(None)] * wrap_dim(dim, input.ndim), slice(start, end, step))]


def _view(input: Tensor, size: Any = None, *, dtype: Any = None) -> Tensor:
    # A copy can have any shape, whatever the strides.
    return input.reshape(size) if isinstance(size, (tuple, list)) else input.view(dtype or size)


def _define(name: str, make_view: Callable[..., Any], summary: str | None = None) -> None:
    @described(summary or f"Like `{name}`, but with storage of its own.")
    def copy(*arguments: Any, **options: Any) -> Any:
        result = make_view(*arguments, **options)
        return row_major_copy(result) if isinstance(result, Tensor) else tuple(map(row_major_copy, result))

    publish(f"{name}_copy", method=name == "narrow")(takes_out(copy))


for _name in (
    "as_strided", "diagonal", "expand", "narrow", "permute", "select", "split", "split_with_sizes", "squeeze",
    "t", "transpose", "unbind", "unfold", "unsqueeze",
):  # fmt: skip
    _define(_name, getattr(views, _name))
_define("alias", lambda input: input, "Copy a tensor.")
_define("detach", lambda input: input.detach())
_define("slice", sliced, "Copy a slice along one dimension.")
_define("view", _view)
_define("view_as_complex", complex_numbers.view_as_complex)
_define("view_as_real", complex_numbers.view_as_real)
