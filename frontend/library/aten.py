"""`ops.aten`: every name exists, since libraries key tables by them, and calls braze's function if any."""

from __future__ import annotations

import importlib
from typing import Any

import braze
from braze._ops import OpOverload, OpOverloadPacket, namespace_of
from braze.ops.view_copies import sliced

# The layer functions whose arguments are those of the operator. Others, such as the losses', differ.
_LAYERS = {
    "adaptive_avg_pool2d", "adaptive_avg_pool3d", "avg_pool2d", "avg_pool3d", "gelu", "glu", "hardsigmoid",
    "hardswish", "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "linear", "mish", "one_hot", "pad",
    "relu6", "scaled_dot_product_attention", "silu", "softplus", "softshrink",
}  # fmt: skip


def _function(name: str) -> Any:
    family, _, rest = name.partition("_")
    if family in ("fft", "linalg", "special"):
        return getattr(getattr(braze, family, None), rest, None)
    if name in _LAYERS:
        return getattr(importlib.import_module("braze.nn.functional"), name)
    if name in ("alias", "slice"):
        return sliced if name == "slice" else lambda input: input[...]
    found = (getattr(owner, name, None) for owner in (braze, braze.Tensor))
    return next((item for item in found if callable(item) and not isinstance(item, type)), None)


class _AnyOverload(OpOverloadPacket):
    def __getattr__(self, overload: str) -> OpOverload:
        if overload.startswith("_"):
            raise AttributeError(overload)
        return self._overloads.setdefault(overload, OpOverload(self, overload, self.run))

    def run(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if (function := _function(self.__name__)) is None:
            raise NotImplementedError(f"braze does not provide the operator {self._qualified_op_name}")
        return function(*arguments, **options)


def supply(name: str) -> None:
    packet = namespace_of("aten")._packets.setdefault(name, _AnyOverload("aten", name))
    packet.default  # noqa: B018  So that `overloads()` lists it.
