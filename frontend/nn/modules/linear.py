"""Affine layers."""

from __future__ import annotations

import math
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.modules.layer import Layer
from braze.nn.modules.lazy import LazyModuleMixin
from braze.nn.modules.members import weight_and_bias
from braze.nn.modules.module import Module
from braze.nn.parameter import UninitializedParameter


class Identity(Module):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    _shown = "in_features={in_features}, out_features={out_features}, bias={has_bias}"

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features)
        self._allocate("weight", (out_features, in_features), device, dtype)
        self._allocate("bias", (out_features,), device, dtype, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Any:
        weight, bias = weight_and_bias(self)
        return F.linear(input, weight, bias)


class NonDynamicallyQuantizableLinear(Linear):
    """The name that the output projection of attention prints under."""


class LazyLinear(LazyModuleMixin, Linear):
    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None) -> None:
        super().__init__(0, 0, False)
        self.out_features = out_features
        self.weight = UninitializedParameter(device=device, dtype=dtype)
        self.bias = UninitializedParameter(device=device, dtype=dtype) if bias else None

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params() and self.in_features:
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor) -> None:
        self.in_features = input.shape[-1]
        if self.has_uninitialized_params():
            self.weight.materialize((self.out_features, self.in_features))
            if self.bias is not None:
                self.bias.materialize((self.out_features,))
            self.reset_parameters()


class Bilinear(Layer):
    _shown = (
        "in1_features={in1_features}, in2_features={in2_features}, "
        "out_features={out_features}, bias={has_bias}"
    )

    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(in1_features=in1_features, in2_features=in2_features, out_features=out_features)
        self._allocate("weight", (out_features, in1_features, in2_features), device, dtype)
        self._allocate("bias", (out_features,), device, dtype, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in1_features)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Any:
        return F.bilinear(input1, input2, self.weight, self.bias)
