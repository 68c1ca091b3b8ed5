"""Normalisation layers that keep no statistics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.modules.layer import Layer
from braze.nn.modules.members import member, weight_and_bias


def _as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Iterable) else (shape,)


class _AffineNorm(Layer):
    def _allocate_affine(self, shape: Any, weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        self._allocate("weight", shape, device, dtype, weight)
        self._allocate("bias", shape, device, dtype, weight and bias)

    def reset_parameters(self) -> None:
        for name, fill in ("weight", 1), ("bias", 0):
            if getattr(self, name, None) is not None:
                init.constant_(getattr(self, name), fill)


class LayerNorm(_AffineNorm):
    _shown = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}, bias={has_bias}"

    def __init__(
        self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        shape = _as_shape(normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._allocate_affine(shape, elementwise_affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Any:
        weight, bias = weight_and_bias(self)
        return F.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(_AffineNorm):
    _shown = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}"

    def __init__(
        self, normalized_shape: Any, eps: float | None = None, elementwise_affine: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        shape = _as_shape(normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._allocate("weight", shape, device, dtype, elementwise_affine)
        self.reset_parameters()

    def forward(self, x: Tensor) -> Any:
        return F.rms_norm(x, self.normalized_shape, member(self, "weight", "_parameters"), self.eps)


class GroupNorm(_AffineNorm):
    _shown = "{num_groups}, {num_channels}, eps={eps}, affine={affine}, bias={has_bias}"

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, device: Any = None,
        dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        if num_channels % num_groups:
            raise ValueError(f"num_channels ({num_channels}) must be divisible by num_groups ({num_groups})")
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        self._allocate_affine((num_channels,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Any:
        weight, bias = weight_and_bias(self)
        return F.group_norm(input, self.num_groups, weight, bias, self.eps)


class LocalResponseNorm(Layer):
    _shown = "{size}, alpha={alpha}, beta={beta}, k={k}"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, input: Tensor) -> Any:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
