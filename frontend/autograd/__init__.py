"""Gradients."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

from braze.core.tensor import modes as grad_mode
from braze.autograd import functional, graph
from braze.autograd.anomalies import detect_anomaly, set_detect_anomaly
from braze.autograd.api import backward, grad
from braze.autograd.function import Function
from braze.autograd.gradcheck import gradcheck, gradgradcheck
from braze.core.tensor.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from braze.core.tensor.tensors import Tensor

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "grad_mode",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """The old spelling of `tensor.detach().requires_grad_(...)`."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("volatile has no effect, as in PyTorch; use no_grad()", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)


def __getattr__(name: str) -> Any:
    if name not in ("forward_ad", "profiler"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
