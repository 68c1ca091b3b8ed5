"""The layer that interleaves groups of channels."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn.modules.layer import Layer


class ChannelShuffle(Layer):
    _shown = "groups={groups}"

    def __init__(self, groups: int) -> None:
        super().__init__(groups=groups)

    def forward(self, input: Tensor) -> Any:
        return F.channel_shuffle(input, self.groups)
