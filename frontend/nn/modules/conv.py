"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze.nn import functional as F
from braze.nn import init
from braze.nn.functional.common import per_dimension
from braze.nn.modules.layer import Layer
from braze.nn.modules.lazy import LazyModuleMixin
from braze.nn.parameter import UninitializedParameter
from braze.tensors import Tensor


class _ConvNd(Layer):
    _rank: int
    _function: Callable[..., Any]
    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} and {out_channels} channels must both be divisible by groups={groups}"
            )
        if padding_mode not in (
            ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        ):
            raise ValueError(f"{self._get_name()} does not support padding_mode {padding_mode!r}")
        super().__init__(
            in_channels=in_channels, out_channels=out_channels, groups=groups, padding_mode=padding_mode
        )
        self.kernel_size = per_dimension(kernel_size, self._rank, "kernel_size")
        self.stride = per_dimension(stride, self._rank, "stride")
        self.dilation = per_dimension(dilation, self._rank, "dilation")
        self.padding = padding if isinstance(padding, str) else per_dimension(padding, self._rank, "padding")
        self.output_padding = (0,) * self._rank
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or set(self.stride) != {1}):
            raise ValueError(f"padding {padding!r} is not supported with stride {self.stride}")
        self._allocate("weight", self._weight_shape(), device, dtype)
        self._allocate("bias", (out_channels,), device, dtype, bias)
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        whole, grouped = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return (whole, grouped // self.groups, *self.kernel_size)

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def _pad_widths(self) -> tuple[int, ...]:
        if self.padding == "same":
            totals = [(extent - 1) * gap for extent, gap in zip(self.kernel_size, self.dilation)]
        else:
            totals = (
                [0] * self._rank if isinstance(self.padding, str) else [2 * width for width in self.padding]
            )
        return tuple(width for total in reversed(totals) for width in (total // 2, total - total // 2))

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._pad_widths(), self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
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


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, groups: int = 1, bias: bool = True, dilation: Any = 1,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )
        self.output_padding = per_dimension(output_padding, self._rank, "output_padding")

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        extra, padding = self.output_padding, per_dimension(self.padding, self._rank, "padding")
        if output_size is not None:
            settings = zip(input.shape[-self._rank :], self.stride, padding, self.dilation, self.kernel_size)
            least = [
                (n - 1) * step - 2 * width + gap * (extent - 1) + 1
                for n, step, width, gap, extent in settings
            ]
            extra = tuple(size - low for size, low in zip(output_size[-self._rank :], least, strict=True))
            if not all(0 <= more < step for more, step in zip(extra, self.stride)):
                raise ValueError(
                    f"output_size {output_size} must be at least {least} and within a stride of it"
                )
        return self._function(
            input, self.weight, self.bias, self.stride, padding, extra, self.groups, self.dilation
        )


class _LazyConvNd(LazyModuleMixin, _ConvNd):
    def __init__(self, out_channels: int, *arguments: Any, **options: Any) -> None:
        super().__init__(0, out_channels, *arguments, **options)
        for name, tensor in list(self.named_parameters()):
            setattr(self, name, UninitializedParameter(device=tensor.device, dtype=tensor.dtype))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params() and self.in_channels:
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor, *arguments: Any, **options: Any) -> None:
        if input.ndim - self._rank not in (1, 2):
            raise RuntimeError(
                f"{self._get_name()}: an input of shape {list(input.shape)} has the wrong rank"
            )
        self.in_channels = input.shape[-self._rank - 1]
        if self.in_channels % self.groups:
            raise ValueError(f"{self.in_channels} input channels are not divisible by groups={self.groups}")
        if self.has_uninitialized_params():
            self.weight.materialize(self._weight_shape())
            if self.bias is not None:
                self.bias.materialize((self.out_channels,))
            self.reset_parameters()


class Conv1d(_ConvNd):
    _rank, _function = 1, staticmethod(F.conv1d)


class LazyConv1d(_LazyConvNd, Conv1d):
    cls_to_become = Conv1d


class Conv2d(_ConvNd):
    _rank, _function = 2, staticmethod(F.conv2d)


class LazyConv2d(_LazyConvNd, Conv2d):
    cls_to_become = Conv2d


class Conv3d(_ConvNd):
    _rank, _function = 3, staticmethod(F.conv3d)


class LazyConv3d(_LazyConvNd, Conv3d):
    cls_to_become = Conv3d


class ConvTranspose1d(_ConvTransposeNd):
    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class LazyConvTranspose1d(_LazyConvNd, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class ConvTranspose2d(_ConvTransposeNd):
    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class LazyConvTranspose2d(_LazyConvNd, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class ConvTranspose3d(_ConvTransposeNd):
    _rank, _function = 3, staticmethod(F.conv_transpose3d)


class LazyConvTranspose3d(_LazyConvNd, ConvTranspose3d):
    cls_to_become = ConvTranspose3d
