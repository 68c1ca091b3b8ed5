"""Activation layers."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.modules.layer import Layer
from braze.nn.modules.module import Module
from braze.nn.modules.multihead import MultiheadAttention as MultiheadAttention


class _Fixed(Layer):
    """An activation with no settings."""

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input)


class Sigmoid(Module):
    def forward(self, input: Tensor) -> Any:
        return braze.sigmoid(input)


class Tanh(Module):
    def forward(self, input: Tensor) -> Any:
        return braze.tanh(input)


class LogSigmoid(_Fixed):
    _function = "logsigmoid"


class Softsign(_Fixed):
    _function = "softsign"


class Tanhshrink(_Fixed):
    _function = "tanhshrink"


class _MayOverwrite(Layer):
    """An activation whose only setting is `inplace`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.inplace)


class ReLU(_MayOverwrite):
    def forward(self, input: Tensor) -> Any:
        return F.relu(input, inplace=self.inplace)


class SiLU(_MayOverwrite):
    def forward(self, input: Tensor) -> Any:
        return F.silu(input, inplace=self.inplace)


class Mish(_MayOverwrite):
    def forward(self, input: Tensor) -> Any:
        return F.mish(input, inplace=self.inplace)


class SELU(_MayOverwrite):
    _function = "selu"


class Hardsigmoid(_MayOverwrite):
    _function = "hardsigmoid"


class Hardswish(_MayOverwrite):
    _function = "hardswish"


class GELU(Layer):
    _shown = "approximate={approximate!r}"

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)

    def forward(self, input: Tensor) -> Any:
        return F.gelu(input, approximate=self.approximate)


class _Exponential(Layer):
    _shown = "alpha={alpha}"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.alpha, self.inplace)


class ELU(_Exponential):
    _function = "elu"


class CELU(_Exponential):
    _function = "celu"


class LeakyReLU(Layer):
    _shown = "negative_slope={negative_slope}"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(Layer):
    _shown = "lower={lower}, upper={upper}"

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class PReLU(Layer):
    _shown = "num_parameters={num_parameters}"

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(num_parameters=num_parameters, init=init)
        self._allocate("weight", (num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Any:
        return F.prelu(input, self.weight)


class Hardtanh(Layer):
    _shown = "min_val={min_val}, max_val={max_val}"

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    _shown = ""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        self.min_val, self.max_val = 0.0, 6.0


class Threshold(Layer):
    _shown = "threshold={threshold}, value={value}"

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Softplus(Layer):
    _shown = "beta={beta}, threshold={threshold}"

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)

    def forward(self, input: Tensor) -> Any:
        return F.softplus(input, self.beta, self.threshold)


class _Shrink(Layer):
    _shown = "{lambd}"

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.lambd)


class Hardshrink(_Shrink):
    _function = "hardshrink"


class Softshrink(_Shrink):
    _function = "softshrink"


class _AlongDimension(Layer):
    _shown = "dim={dim}"

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.dim, _stacklevel=5)


class Softmax(_AlongDimension):
    _function = "softmax"


class LogSoftmax(_AlongDimension):
    _function = "log_softmax"


class Softmin(_AlongDimension):
    _function = "softmin"


class GLU(_AlongDimension):
    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)

    def forward(self, input: Tensor) -> Any:
        return F.glu(input, self.dim)


class Softmax2d(Module):
    def forward(self, input: Tensor) -> Any:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected a 3D or 4D input, not {input.ndim}D")
        return F.softmax(input, -3, _stacklevel=5)
