"""Layers that trade channels for resolution."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn.modules.layer import Layer


class PixelShuffle(Layer):
    _shown = "upscale_factor={upscale_factor}"

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)

    def forward(self, input: Tensor) -> Any:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Layer):
    _shown = "downscale_factor={downscale_factor}"

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)

    def forward(self, input: Tensor) -> Any:
        return F.pixel_unshuffle(input, self.downscale_factor)
