"""Computing a tensor now, and reading its values into Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import attach, export, method, publish
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.ops.conversion import copy_
from braze.runtime import realize as runtime


@method
def item(self: Tensor) -> Any:
    """Return the only element as a Python number."""
    if self._layout.numel != 1:
        raise RuntimeError(f"a Tensor with {self._layout.numel} elements cannot be converted to Scalar")
    return host_memory.read_number(self)


@method
def tolist(self: Tensor) -> Any:
    """Return the elements as nested Python lists."""
    return host_memory.read(self).tolist()


@method
def numpy(self: Tensor, *, force: bool = False) -> Any:
    """Return a NumPy array that shares the tensor's memory."""
    if force:
        return self.detach().to("cpu").resolve_conj().resolve_neg().numpy()
    if self.requires_grad and modes.grad_enabled:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if self._layout.device != "cpu":
        raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
    if not self.dtype.in_numpy:
        raise TypeError(f"NumPy has no {self.dtype.name}; convert with float() first")
    return host_memory.export_array(self)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(numpy(self), dtype, copy=copy)


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return host_memory.from_array(array, dtypes.uint8 if array.dtype == bool else None)


def _only_element(tensor: Tensor) -> Any:
    if tensor._layout.numel != 1:
        raise ValueError(
            f"only one element tensors can be converted to Python scalars, not shape {list(tensor.shape)}"
        )
    return host_memory.read_number(tensor)


def _real_number(tensor: Tensor) -> Any:
    if (number := _only_element(tensor)).imag:
        raise RuntimeError(f"the value {number} cannot be converted to a real number without overflow")
    return number.real


@method
def __float__(self: Tensor) -> float:
    return float(_real_number(self))


@method
def __int__(self: Tensor) -> int:
    return int(_real_number(self))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self))


@method
def __index__(self: Tensor) -> int:
    if self._layout.numel != 1 or self._layout.dtype.is_inexact:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(host_memory.read_number(self))


@method
def __bool__(self: Tensor) -> bool:
    """Say whether the only element is nonzero."""
    if self._layout.numel != 1:
        amount = "more than one value" if self._layout.numel else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(host_memory.read_number(self))


@publish()
def is_nonzero(input: Tensor) -> bool:
    """Say whether the only element is nonzero."""
    return __bool__(input)


@method
def __format__(self: Tensor, specification: str) -> str:
    return object.__format__(self, specification) if self.ndim else format(item(self), specification)


@method
def __contains__(self: Tensor, element: Any) -> bool:
    if not isinstance(element, (Tensor, int, float, complex)):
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
        runtime.realize(nodes, explicit=True)


def _realize_method(self: Tensor) -> Tensor:
    """Compute the tensor now, and return it."""
    realize(self)
    return self


export(realize=realize)
attach(realize=_realize_method)
