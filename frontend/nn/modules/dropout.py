"""Dropout layers."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn.modules.layer import Layer


class _DropoutNd(Layer):
    _shown = "p={p}, inplace={inplace}"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
        super().__init__(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.p, self.training, self.inplace)


class Dropout(_DropoutNd):
    _function = "dropout"


class Dropout1d(_DropoutNd):
    _function = "dropout1d"


class Dropout2d(_DropoutNd):
    _function = "dropout2d"


class Dropout3d(_DropoutNd):
    _function = "dropout3d"


class _AlphaDropoutNd(_DropoutNd):
    """As in PyTorch, these leave their input alone whatever `inplace` says."""

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.p, self.training)


class AlphaDropout(_AlphaDropoutNd):
    _function = "alpha_dropout"


class FeatureAlphaDropout(_AlphaDropoutNd):
    _function = "feature_alpha_dropout"
