"""Padding layers."""

from __future__ import annotations

from typing import Any

from braze.nn import functional as F
from braze.nn.modules.layer import Layer
from braze.tensors import Tensor


class _PadNd(Layer):
    _shown = "{padding}"
    _rank: int
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: Any) -> None:
        super().__init__(
            padding=(padding,) * (2 * self._rank) if isinstance(padding, int) else tuple(padding)
        )

    def forward(self, input: Tensor) -> Any:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPadNd(_PadNd):
    _shown = "padding={padding}, value={value}"

    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPadNd):
    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    _rank = 3


class ZeroPad1d(_PadNd):
    _rank, _mode = 1, "constant"


class ZeroPad2d(_PadNd):
    _rank, _mode = 2, "constant"


class ZeroPad3d(_PadNd):
    _rank, _mode = 3, "constant"


class ReflectionPad1d(_PadNd):
    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    _rank, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    _rank, _mode = 3, "circular"
