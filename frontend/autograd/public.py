"""The names of `braze.autograd`."""

from __future__ import annotations

import contextlib
from typing import Any

from braze.autograd import functional
from braze.autograd.api import backward, grad
from braze.autograd.function import Function
from braze.autograd.gradcheck import gradcheck, gradgradcheck
from braze.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from braze.tensors import Tensor

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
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

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


def set_detect_anomaly(mode: bool, check_nan: bool = True) -> contextlib.nullcontext[None]:
    if mode:
        raise NotImplementedError("anomaly detection is not supported; look for NaN with a gradient hook")
    return contextlib.nullcontext()


def detect_anomaly(check_nan: bool = True) -> contextlib.nullcontext[None]:
    return set_detect_anomaly(True, check_nan)
