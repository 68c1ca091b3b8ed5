"""Pooling layers."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn.functional.common import per_dimension
from braze.nn.modules.layer import Layer


class _Pool(Layer):
    _rank: int
    _shown = "kernel_size={kernel_size}, stride={stride}, padding={padding}"

    def _place(self, kernel_size: Any, stride: Any, padding: Any, as_tuples: bool = False) -> None:
        settings = {
            "kernel_size": kernel_size,
            "stride": kernel_size if stride is None else stride,
            "padding": padding,
        }
        for name, setting in settings.items():
            setattr(self, name, per_dimension(setting, self._rank, name) if as_tuples else setting)


class _MaxPoolNd(_Pool):
    _shown = _Pool._shown + ", dilation={dilation}, ceil_mode={ceil_mode}"

    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
        return_indices: bool = False, ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(dilation=dilation, return_indices=return_indices, ceil_mode=ceil_mode)
        self._place(kernel_size, stride, padding)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            ceil_mode=self.ceil_mode,
            return_indices=self.return_indices,
        )


class _AvgPoolNd(_Pool):
    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
        count_include_pad: bool = True, divisor_override: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        if self._rank > 1 or divisor_override is not None:
            self.divisor_override = divisor_override
        self._place(kernel_size, stride, padding, as_tuples=self._rank == 1)

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        if self._rank == 1 and self.divisor_override is None:
            del self.divisor_override

    def forward(self, input: Tensor) -> Any:
        divisor = [self.divisor_override] if "divisor_override" in vars(self) else []
        return self._operation()(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad,
            *divisor,
        )  # fmt: skip


class _MaxUnpoolNd(_Pool):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        super().__init__()
        self._place(kernel_size, stride, padding, as_tuples=True)

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:
        return self._operation()(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _LPPoolNd(_Pool):
    _shown = "norm_type={norm_type}, kernel_size={kernel_size}, stride={stride}, ceil_mode={ceil_mode}"

    def __init__(
        self, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> None:
        super().__init__(norm_type=norm_type, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class _AdaptiveAvgPoolNd(_Pool):
    _shown = "output_size={output_size}"

    def __init__(self, output_size: Any) -> None:
        super().__init__(output_size=output_size)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.output_size)


class _AdaptiveMaxPoolNd(_Pool):
    _shown = "output_size={output_size}"

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)

    def forward(self, input: Tensor) -> Any:
        return self._operation()(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPoolNd):
    _rank, _function = 1, "max_pool1d"


class MaxPool2d(_MaxPoolNd):
    _rank, _function = 2, "max_pool2d"


class MaxPool3d(_MaxPoolNd):
    _rank, _function = 3, "max_pool3d"


class AvgPool1d(_AvgPoolNd):
    _rank, _function = 1, "avg_pool1d"


class AvgPool2d(_AvgPoolNd):
    _rank, _function = 2, "avg_pool2d"


class AvgPool3d(_AvgPoolNd):
    _rank, _function = 3, "avg_pool3d"


class MaxUnpool1d(_MaxUnpoolNd):
    _rank, _function = 1, "max_unpool1d"


class MaxUnpool2d(_MaxUnpoolNd):
    _rank, _function = 2, "max_unpool2d"


class MaxUnpool3d(_MaxUnpoolNd):
    _rank, _function = 3, "max_unpool3d"


class LPPool1d(_LPPoolNd):
    _rank, _function = 1, "lp_pool1d"


class LPPool2d(_LPPoolNd):
    _rank, _function = 2, "lp_pool2d"


class LPPool3d(_LPPoolNd):
    _rank, _function = 3, "lp_pool3d"


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    _rank, _function = 1, "adaptive_avg_pool1d"


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    _rank, _function = 2, "adaptive_avg_pool2d"


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    _rank, _function = 3, "adaptive_avg_pool3d"


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    _rank, _function = 1, "adaptive_max_pool1d"


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    _rank, _function = 2, "adaptive_max_pool2d"


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    _rank, _function = 3, "adaptive_max_pool3d"
