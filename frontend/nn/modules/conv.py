"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.functional.common import per_dimension
from braze.nn.modules.layer import Layer
from braze.nn.modules.lazy import LazyModuleMixin
from braze.nn.modules.members import weight_and_bias
from braze.nn.parameter import UninitializedParameter


class _ConvNd(Layer):
    """Takes a tuple for each setting that a dimension has. Custom convolutions derive from this."""

    _dimensions: int

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any,
        transposed: bool, output_padding: Any, groups: int, bias: bool, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} and {out_channels} channels must both be divisible by groups={groups}"
            )
        if padding_mode not in (("zeros",) if transposed else ("zeros", "reflect", "replicate", "circular")):
            raise ValueError(f"{self._get_name()} does not support padding_mode {padding_mode!r}")
        super().__init__(
            in_channels=in_channels, out_channels=out_channels, kernel_size=kernel_size, stride=stride,
            padding=padding, dilation=dilation, transposed=transposed, output_padding=output_padding,
            groups=groups, padding_mode=padding_mode,
        )  # fmt: skip
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or set(self.stride) != {1}):
            raise ValueError(f"padding {padding!r} is not supported with stride {self.stride}")
        self._reversed_padding_repeated_twice = self._pad_widths()
        self._allocate("weight", self._weight_shape(), device, dtype)
        self._allocate("bias", (out_channels,), device, dtype, bias)
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        whole, grouped = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return (whole, grouped // self.groups, *self.kernel_size)

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def _pad_widths(self) -> Sequence[int]:
        if not isinstance(self.padding, str):
            return tuple(width for width in reversed(self.padding) for _ in range(2))
        same = self.padding == "same"
        totals = [(extent - 1) * gap * same for extent, gap in zip(self.kernel_size, self.dilation)]
        return [width for total in reversed(totals) for width in (total // 2, total - total // 2)]

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        self.transposed = isinstance(self, _ConvTransposeNd)
        self._reversed_padding_repeated_twice = self._pad_widths()

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        usual = {
            "kernel_size": None,
            "stride": None,
            "padding": zeros,
            "dilation": ones,
            "output_padding": zeros,
        }
        shown = vars(self) | {"bias": self.bias is not None}
        changed = [
            f"{name}={shown[name]}"
            for name, default in [*usual.items(), ("groups", 1), ("bias", True), ("padding_mode", "zeros")]
            if shown[name] != default
        ]
        return ", ".join([str(self.in_channels), str(self.out_channels), *changed])


class _Convolution(_ConvNd):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        rank = self._dimensions
        super().__init__(
            in_channels, out_channels, per_dimension(kernel_size, rank, "kernel_size"),
            per_dimension(stride, rank, "stride"),
            padding if isinstance(padding, str) else per_dimension(padding, rank, "padding"),
            per_dimension(dilation, rank, "dilation"), False, (0,) * rank, groups, bias, padding_mode, device,
            dtype,
        )  # fmt: skip

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = (0,) * self._dimensions
        return self._operation()(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Any:
        weight, bias = weight_and_bias(self)
        return self._conv_forward(input, weight, bias)


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self, input: Tensor, output_size: Any, stride: Any, padding: Any, kernel_size: Any,
        num_spatial_dims: int, dilation: Any = None,
    ) -> Sequence[int]:  # fmt: skip
        if output_size is None:
            return tuple(self.output_padding)
        rank = num_spatial_dims
        settings = zip(input.shape[-rank:], stride, padding, dilation or (1,) * rank, kernel_size)
        least = [
            (n - 1) * step - 2 * width + gap * (extent - 1) + 1 for n, step, width, gap, extent in settings
        ]
        extra = [size - low for size, low in zip(output_size[-rank:], least, strict=True)]
        if not all(0 <= more < step for more, step in zip(extra, stride)):
            raise ValueError(f"output_size {output_size} must be at least {least} and within a stride of it")
        return extra


class _TransposedConvolution(_ConvTransposeNd):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, groups: int = 1, bias: bool = True, dilation: Any = 1,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        rank = self._dimensions
        super().__init__(
            in_channels, out_channels, per_dimension(kernel_size, rank, "kernel_size"),
            per_dimension(stride, rank, "stride"), per_dimension(padding, rank, "padding"),
            per_dimension(dilation, rank, "dilation"), True,
            per_dimension(output_padding, rank, "output_padding"), groups, bias, padding_mode, device, dtype,
        )  # fmt: skip

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        stride, dilation, rank = self.stride, self.dilation, self._dimensions
        padding = per_dimension(self.padding, rank, "padding")
        extra = self._output_padding(input, output_size, stride, padding, self.kernel_size, rank, dilation)
        return self._operation()(input, self.weight, self.bias, stride, padding, extra, self.groups, dilation)


class _LazyConvNd(LazyModuleMixin, _ConvNd):
    def __init__(self, out_channels: int, *arguments: Any, **options: Any) -> None:
        super().__init__(0, out_channels, *arguments, **options)
        for name, tensor in list(self.named_parameters()):
            setattr(self, name, UninitializedParameter(device=tensor.device, dtype=tensor.dtype))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params() and self.in_channels:
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor, *arguments: Any, **options: Any) -> None:
        if input.ndim - self._dimensions not in (1, 2):
            raise RuntimeError(
                f"{self._get_name()}: an input of shape {list(input.shape)} has the wrong rank"
            )
        self.in_channels = input.shape[-self._dimensions - 1]
        if self.in_channels % self.groups:
            raise ValueError(f"{self.in_channels} input channels are not divisible by groups={self.groups}")
        if self.has_uninitialized_params():
            self.weight.materialize(self._weight_shape())
            if self.bias is not None:
                self.bias.materialize((self.out_channels,))
            self.reset_parameters()


class Conv1d(_Convolution):
    _dimensions, _function = 1, "conv1d"


class LazyConv1d(_LazyConvNd, Conv1d):
    cls_to_become = Conv1d


class Conv2d(_Convolution):
    _dimensions, _function = 2, "conv2d"


class LazyConv2d(_LazyConvNd, Conv2d):
    cls_to_become = Conv2d


class Conv3d(_Convolution):
    _dimensions, _function = 3, "conv3d"


class LazyConv3d(_LazyConvNd, Conv3d):
    cls_to_become = Conv3d


class ConvTranspose1d(_TransposedConvolution):
    _dimensions, _function = 1, "conv_transpose1d"


class LazyConvTranspose1d(_LazyConvNd, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class ConvTranspose2d(_TransposedConvolution):
    _dimensions, _function = 2, "conv_transpose2d"


class LazyConvTranspose2d(_LazyConvNd, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class ConvTranspose3d(_TransposedConvolution):
    _dimensions, _function = 3, "conv_transpose3d"


class LazyConvTranspose3d(_LazyConvNd, ConvTranspose3d):
    cls_to_become = ConvTranspose3d
