"""Layers that change only the shape."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn.modules.layer import Layer


class Flatten(Layer):
    _shown = "start_dim={start_dim}, end_dim={end_dim}"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Any:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Layer):
    _shown = "dim={dim}, unflattened_size={unflattened_size}"

    def __init__(self, dim: int, unflattened_size: Any) -> None:
        super().__init__(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Any:
        return input.unflatten(self.dim, self.unflattened_size)
