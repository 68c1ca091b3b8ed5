"""Padding layers."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn.modules.layer import Layer


class _PadNd(Layer):
    _shown = "{padding}"
    _rank: int
    _mode: str

    def __init__(self, padding: Any) -> None:
        super().__init__(
            padding=(padding,) * (2 * self._rank) if isinstance(padding, int) else tuple(padding)
        )

    def forward(self, input: Tensor) -> Any:
        if self._mode == "circular" and input.ndim - self._rank not in (1, 2):
            raise ValueError(
                f"expected {self._rank + 1}D or {self._rank + 2}D input (got {input.ndim}D input)"
            )
        return F.pad(input, self.padding, self._mode)


class _ConstantPadNd(_PadNd):
    _shown = "padding={padding}, value={value}"

    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Any:
        return F.pad(input, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPadNd):
    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    _rank = 3


class _ZeroPadNd(_ConstantPadNd):
    _shown = "{padding}"

    def __init__(self, padding: Any) -> None:
        super().__init__(padding, 0.0)

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        self.value = 0.0


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    pass


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    pass


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    pass


class _ReflectionPadNd(_PadNd):
    _mode = "reflect"


class ReflectionPad1d(_ReflectionPadNd):
    _rank = 1


class ReflectionPad2d(_ReflectionPadNd):
    _rank = 2


class ReflectionPad3d(_ReflectionPadNd):
    _rank = 3


class _ReplicationPadNd(_PadNd):
    _mode = "replicate"


class ReplicationPad1d(_ReplicationPadNd):
    _rank = 1


class ReplicationPad2d(_ReplicationPadNd):
    _rank = 2


class ReplicationPad3d(_ReplicationPadNd):
    _rank = 3


class _CircularPadNd(_PadNd):
    _mode = "circular"


class CircularPad1d(_CircularPadNd):
    _rank = 1


class CircularPad2d(_CircularPadNd):
    _rank = 2


class CircularPad3d(_CircularPadNd):
    _rank = 3
