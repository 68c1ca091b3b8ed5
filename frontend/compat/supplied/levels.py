"""What libraries ask about `vmap` and forward mode. Under `grad` tensors are ordinary ones."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from braze.core.tensor.levels import wrapping
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.core.transforms.batching import Batch, Batched

TransformType = enum.Enum("TransformType", "Torch Vmap Grad Jvp Functionalize", start=0)


class _Interpreter(NamedTuple):
    kind: TransformType
    number: int

    def key(self) -> TransformType:
        return self.kind

    def level(self) -> int:
        return self.number


def get_interpreter_stack() -> list[_Interpreter] | None:
    kinds = (TransformType.Vmap if isinstance(level, Batch) else TransformType.Jvp for level in modes.levels)
    return [_Interpreter(kind, number) for number, kind in enumerate(kinds, 1)] or None


def is_functorch_wrapped_tensor(tensor: Tensor) -> bool:
    return wrapping(tensor._cell) is not None


def is_batchedtensor(tensor: Tensor) -> bool:
    return isinstance(wrapping(tensor._cell), Batched)


def get_unwrapped(tensor: Tensor) -> Any:
    if (found := wrapping(tensor._cell)) is None:
        raise RuntimeError("get_unwrapped: no transform has wrapped this tensor")
    return found.every_sample(tensor)
