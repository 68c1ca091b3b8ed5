"""Change the memory format of convolution weights alone."""

from __future__ import annotations

from typing import Any

import braze


def _converted(module: Any, kinds: tuple[type, ...], memory_format: Any) -> Any:
    for member in module.modules():
        if isinstance(member, kinds):
            weight = member.weight  # type: ignore[attr-defined]
            if memory_format is braze.preserve_format:
                raise RuntimeError("preserve_format names no layout to convert a weight to")
            # Unlike `clone`, this gives the format's strides to dimensions of size 1 too.
            weight.data = braze.empty_like(weight, memory_format=memory_format).copy_(weight.detach())
    return module


def convert_conv2d_weight_memory_format(module: Any, memory_format: Any) -> Any:
    """Lay out the weight of each 2-d convolution in a module, transposed or not, in `memory_format`."""
    return _converted(module, (braze.nn.Conv2d, braze.nn.ConvTranspose2d), memory_format)


def convert_conv3d_weight_memory_format(module: Any, memory_format: Any) -> Any:
    """Lay out the weight of each 3-d convolution in a module, transposed or not, in `memory_format`."""
    return _converted(module, (braze.nn.Conv3d, braze.nn.ConvTranspose3d), memory_format)
