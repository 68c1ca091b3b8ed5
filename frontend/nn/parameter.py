"""The kinds of tensor that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from collections import OrderedDict
from typing import Any, TypeGuard

import braze
from braze.core.recording import overriding
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor, alias
from braze.runtime.realize import realize
from braze.storage import saved_state


@shared_with_torch
class Parameter(Tensor):
    """A leaf that shares the storage of `data` and is listed by `Module.parameters`."""

    _is_parameter = True
    __torch_function__ = overriding.disabled  # type: ignore[assignment]

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if data is None:
            data = braze.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, not {type(data).__name__}")
        if data.layout is not braze.strided and cls is Parameter:
            return alias(data, braze.sparse.members.SparseParameter).requires_grad_(requires_grad)
        node = data._cell.node if type(data) is Tensor else None
        if node is not None and node.signature.name == "to_copy" and node.operands[0].buffer is not None:
            realize([node])  # Convert a checkpoint's weight now, and let the original go.
        return overriding.new_leaf(data, cls, requires_grad)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{alias(self).requires_grad_(self.requires_grad)!r}"

    __str__ = __repr__

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_grad", "_idle_edge")}

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        memo[id(self)] = result = _rebuild(type(self), alias(self).clone(), self.requires_grad, {})
        vars(result).update(copy.deepcopy(self._attributes(), memo))
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        arguments: tuple[Any, ...] = (alias(self), self.requires_grad, OrderedDict())
        if state := saved_state(self):
            return braze._utils._rebuild_parameter_with_state, (*arguments, state)
        return braze._utils._rebuild_parameter, arguments


def _rebuild(cls: type[Parameter], data: Tensor, requires_grad: bool, attributes: dict[str, Any]) -> Any:
    result = Parameter.__new__(cls, data, requires_grad)
    vars(result).update(attributes)
    return result


class _BufferType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and "_is_buffer" in vars(instance)


class Buffer(metaclass=_BufferType):
    """Marks a tensor so that assigning it to a module registers a buffer."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = braze.empty(0) if data is None else data
        result = alias(data).requires_grad_(data.requires_grad)
        result.persistent, result._is_buffer = persistent, True
        return result


class UninitializedTensorMixin(Tensor):
    """A tensor of a lazy module, whose shape the first input will decide."""

    _becomes: type[Tensor]
    __torch_function__ = overriding.disabled  # type: ignore[assignment]

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.__class__ = self._becomes  # type: ignore[assignment]
        self.data = braze.empty(shape, device=device or self.device, dtype=dtype or self.dtype)

    @property
    def shape(self) -> Any:
        raise RuntimeError("an uninitialized tensor has no shape yet; run the lazy module once first")

    def numel(self) -> int:
        raise ValueError("an uninitialized tensor has no size yet; run the lazy module once first")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    __str__ = __repr__

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype)


@shared_with_torch
class UninitializedParameter(UninitializedTensorMixin, Parameter):
    _becomes = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return alias(braze.empty(0, device=device, dtype=dtype), cls).requires_grad_(requires_grad)


@shared_with_torch
class UninitializedBuffer(UninitializedTensorMixin):
    _becomes = Tensor

    def __new__(cls, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> Any:
        return alias(braze.empty(0, device=device, dtype=dtype), cls).requires_grad_(requires_grad)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass


def is_lazy(tensor: Any) -> TypeGuard[UninitializedTensorMixin]:
    return isinstance(tensor, UninitializedTensorMixin)
