"""The tensor in `state["step"]`. Updates need its value in Python, so counting never enters the graph."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from braze.core.tensor.layout import dense
from braze.core.tensor.tensors import Tensor, from_node
from braze.ir import dtypes
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node, TensorType, tensor_type
from braze.runtime.memory import Buffer

# The types that a count may have, and up to where each holds every whole number.
EXACT = {dtypes.float32: 2.0**24, dtypes.float64: 2.0**53, dtypes.int32: 2.0**31 - 1, dtypes.int64: 2.0**53}


class Count(Node):
    """A stored value that knows its number, and takes memory only if a program reads it."""

    operands = numbers = ()

    def __init__(self, value: float, type: TensorType) -> None:
        self.value, self.type, self.signature = value, type, type.stored

    @functools.cached_property
    def buffer(self) -> Buffer:  # type: ignore[override]
        return executor_for(self.type.device).upload(np.full(self.type.shape, self.value), self.type)


# Equal counts share a node, so that a group's parameters are counted for the price of one.
_count = functools.lru_cache(64)(Count)


def new_count(value: float, group: dict[str, Any], parameter: Tensor, beside: bool = False) -> Tensor:
    """Return a count of PyTorch's dtype. It lies on the CPU, or `beside` the parameter."""
    double = dtypes.default_float() is dtypes.float64 and not group.get("fused")
    device = parameter._layout.device if beside or on_device(group) else "cpu"
    type = tensor_type((), dtypes.float64 if double else dtypes.float32, device)
    return from_node(_count(float(value), type), dense(type))


def on_device(group: dict[str, Any]) -> bool:
    return bool(group.get("capturable") or group.get("fused"))


def add(step: Tensor, change: int) -> float:
    """Change a count in place, and return its new value."""
    node, root = step._cell.node, step._layout.root
    value = (node.value if type(node) is Count else float(step)) + change
    alone = node is not None and root.nbytes == root.dtype.itemsize
    if not alone or value % 1 or abs(value) > EXACT.get(root.dtype, -1):
        # It is shared with another process, is part of a larger tensor, or must be rounded.
        return float(step.detach().add_(change))
    step._cell.node = _count(value, root)
    step._counter.version += 1
    return value
