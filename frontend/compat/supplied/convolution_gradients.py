"""`torch.nn.grad`: a convolution's gradients, as functions."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor


def _pulled_back(convolve: Any, shape: Any, grad_output: Tensor) -> Any:
    """A convolution is linear in each operand, so its gradient at zero serves for any value."""
    return braze.func.vjp(convolve, grad_output.new_zeros(shape))[1](grad_output)[0]


def _for_rank(rank: int) -> tuple[Any, Any]:
    convolve = getattr(braze.nn.functional, f"conv{rank}d")

    def of_input(input_size: Any, weight: Tensor, grad_output: Tensor, *settings: Any, **named: Any) -> Any:
        return _pulled_back(lambda x: convolve(x, weight, None, *settings, **named), input_size, grad_output)

    def of_weight(input: Tensor, weight_size: Any, grad_output: Tensor, *settings: Any, **named: Any) -> Any:
        return _pulled_back(lambda x: convolve(input, x, None, *settings, **named), weight_size, grad_output)

    return of_input, of_weight


conv1d_input, conv1d_weight = _for_rank(1)
conv2d_input, conv2d_weight = _for_rank(2)
conv3d_input, conv3d_weight = _for_rank(3)
