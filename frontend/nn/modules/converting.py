"""Converting a module's tensors to another dtype or device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.nn.parameter import Parameter, is_lazy


def converted(tensor: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """Convert a parameter and its gradient in place, so that ties and optimizers stay valid.

    As in PyTorch, one that moves to or from the meta device is replaced, and the old one keeps its values.
    """
    data, gradient = tensor.detach(), tensor._grad
    result: Any = convert(data)
    if result.is_meta != data.is_meta and not is_lazy(tensor):
        replacement = Parameter(result, tensor.requires_grad)
        replacement._grad = None if gradient is None else convert(gradient)
        return replacement
    if result is not data:
        tensor.data = result
    if gradient is not None and (result := convert(gradient)) is not gradient:
        gradient.data = result
    return tensor


def floats_to(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    """`half()` and its kin do not call `to`, which a subclass may override in terms of them."""
    return lambda tensor: tensor.to(dtype) if tensor.dtype.is_floating_point else tensor
