"""Convolutions. Names give the input as batch x channels x height x width, then the output's channels."""

import math
from typing import Any

from benchmarks.workload import Shape, Workload, kernel, sizes, with_backward


def convolution(
    name: str,
    shape: Shape,
    channels: int,
    window: int,
    *,
    stride: int = 1,
    groups: int = 1,
    target: float | None = None,
) -> list[Workload]:
    padding = window // 2

    def torch_form(torch: Any, x: Any, weight: Any, bias: Any) -> Any:
        return torch.nn.functional.conv2d(x, weight, bias, stride, padding, groups=groups)

    def jax_form(jax: Any, x: Any, weight: Any, bias: Any) -> Any:
        edges = [(padding, padding)] * 2
        output = jax.lax.conv_general_dilated(x, weight, (stride, stride), edges, feature_group_count=groups)
        return output + bias[:, None, None]

    weight = (channels, shape[1] // groups, window, window)
    output = (shape[0], channels, *((extent - 1) // stride + 1 for extent in shape[2:]))
    forward = kernel(
        f"{name} {sizes(*shape)} to {channels}",
        [shape, weight, (channels,)],
        torch_form,
        jax_form,
        flops=2 * math.prod(output) * math.prod(weight[1:]),
        minimum_bytes=4 * sum(map(math.prod, (shape, weight, output))),
        target=target,
    )
    return [forward, with_backward(forward, output, differentiable_inputs=3)]


def workloads(device: str) -> list[Workload]:
    return [
        *convolution("3x3", (8, 64, 56, 56), 64, 3, target=1.1),
        *convolution("3x3 ragged", (5, 147, 13, 15), 203, 3, target=1.1),
        *convolution("1x1", (8, 256, 28, 28), 128, 1, target=1.1),
        *convolution("7x7 stride 2", (4, 3, 224, 224), 64, 7, stride=2, target=1.1),
        *convolution("depthwise 3x3", (4, 96, 56, 56), 96, 3, groups=96),
        *convolution("depthwise 5x5 ragged", (3, 75, 37, 41), 75, 5, stride=2, groups=75, target=1.2),
        *convolution("depthwise 7x7", (4, 96, 56, 56), 96, 7, groups=96, target=1.2),
        *convolution("depthwise 7x7", (8, 384, 14, 14), 384, 7, groups=384, target=1.2),
    ]
