"""Quicker spellings of `layer.weight`, for the built-in layers that run at every step.

Python 3.11 builds an exception before it calls `__getattr__`, which makes a small step up to a tenth slower.
These go straight to the layer's tables, unless something else could answer first: a subclass, an attribute
of the layer or of its class, or a replaced `__getattr__`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from braze.nn.modules.module import Module

_STANDARD_LOOKUP = Module.__getattr__
# A live view of the attributes of each built-in class.
built_in: dict[type, Mapping[str, Any]] = {}


def member(layer: Module, name: str, table: str = "_modules") -> Any:
    kind, state = type(layer), layer.__dict__
    if kind in built_in and kind.__getattr__ is _STANDARD_LOOKUP:
        members = state[table]
        if name in members and name not in state and name not in built_in[kind]:
            return members[name]
    return getattr(layer, name)


def weight_and_bias(layer: Module) -> tuple[Any, Any]:
    kind, state = type(layer), layer.__dict__
    if kind in built_in and kind.__getattr__ is _STANDARD_LOOKUP:
        shared, parameters = built_in[kind], state["_parameters"]
        if not ("weight" in state or "bias" in state or "weight" in shared or "bias" in shared):
            try:
                return parameters["weight"], parameters["bias"]
            except KeyError:
                pass
    return layer.weight, layer.bias
