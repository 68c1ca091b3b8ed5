"""Computing a tensor now, and reading its values into Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from braze import sharing
from braze.ir import dtypes
from braze.ops.conversion import copy_
from braze.registry import functions, method, publish
from braze.runtime import realize as runtime
from braze.tensors import Tensor


@method
def item(self: Tensor) -> Any:
    if self._layout.numel != 1:
        raise RuntimeError(f"a Tensor with {self._layout.numel} elements cannot be converted to Scalar")
    return sharing.read(self).item()


@method
def tolist(self: Tensor) -> Any:
    return sharing.read(self).tolist()


@method
def numpy(self: Tensor, *, force: bool = False) -> Any:
    if force:
        return self.detach().to("cpu").numpy()
    if self.requires_grad:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if self._layout.device != "cpu":
        raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
    if self.dtype is dtypes.bfloat16:
        raise TypeError("NumPy has no bfloat16; convert with float() first")
    return sharing.export_array(self)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(numpy(self), dtype, copy=copy)


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return sharing.from_array(array, dtypes.uint8 if array.dtype == bool else None)


def _only_element(tensor: Tensor) -> Any:
    if tensor._layout.numel != 1:
        raise ValueError(
            f"only one element tensors can be converted to Python scalars, not shape {list(tensor.shape)}"
        )
    return sharing.read(tensor).item()


@method
def __float__(self: Tensor) -> float:
    return float(_only_element(self))


@method
def __int__(self: Tensor) -> int:
    return int(_only_element(self))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self))


@method
def __index__(self: Tensor) -> int:
    if self._layout.numel != 1 or self._layout.dtype.is_floating_point:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(sharing.read(self).item())


@publish("is_nonzero")
@method
def __bool__(self: Tensor) -> bool:
    if self._layout.numel != 1:
        amount = "more than one value" if self._layout.numel else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(sharing.read(self).item())


@method
def __format__(self: Tensor, specification: str) -> str:
    return object.__format__(self, specification) if self.ndim else format(item(self), specification)


@method
def __contains__(self: Tensor, element: Any) -> bool:
    if not isinstance(element, (Tensor, int, float)):
        raise RuntimeError(f"'in' looks for a tensor or a number, not a {type(element).__name__}")
    return bool((self == element).any())


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by what a Python function makes of it."""
    if self.requires_grad or self._layout.device != "cpu":
        raise RuntimeError("apply_ needs a CPU tensor that does not require grad")
    return copy_(self, self.new_tensor([callable(x) for x in self.flatten().tolist()]).view(self.shape))


def realize(*tensors: Tensor) -> None:
    """Compute these tensors now."""
    nodes = []
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"realize: expected tensors, not {type(tensor).__name__}")
        node = tensor._cell.node
        if node is not None and node.buffer is None:
            nodes.append(node)
    if nodes:
        runtime.realize(nodes)


def _realize_method(self: Tensor) -> Tensor:
    realize(self)
    return self


functions["realize"] = realize
setattr(Tensor, "realize", _realize_method)  # noqa: B010
