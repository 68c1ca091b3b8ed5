"""Fold a batch norm's running statistics into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]


def _fused_copy(layer: Any, norm: Any, fuse: Any, *options: Any) -> Any:
    if layer.training or norm.training:
        raise AssertionError("both modules must be in eval mode to be fused")
    if norm.running_mean is None or norm.running_var is None:
        raise AssertionError("a batch norm without running statistics cannot be fused")
    fused = copy.deepcopy(layer)
    statistics = norm.running_mean, norm.running_var, norm.eps
    fused.weight, fused.bias = fuse(fused.weight, fused.bias, *statistics, norm.weight, norm.bias, *options)
    return fused


def _like(value: Tensor, original: Tensor) -> Parameter:
    return Parameter(value.to(original.dtype), original.requires_grad)


def _new_bias(value: Tensor, weight: Tensor, bias: Tensor | None) -> Parameter:
    """As in PyTorch, a bias that the layer did not have is frozen."""
    return Parameter(value.to(weight.dtype), False) if bias is None else _like(value, bias)


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """Return the weight and bias of one convolution that also normalizes."""
    inverse = braze.rsqrt(bn_rv + bn_eps)
    scale, bias = inverse, (-bn_rm if conv_b is None else conv_b - bn_rm) * inverse
    if bn_w is not None:
        scale, bias = scale * bn_w, bias * bn_w
    if bn_b is not None:
        bias = bias + bn_b
    shape = [1] * conv_w.ndim
    shape[1 if transpose else 0] = -1
    return _like(conv_w * scale.reshape(shape), conv_w), _new_bias(bias, conv_w, conv_b)


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor,
    bn_b: Tensor,
) -> tuple[Parameter, Parameter]:
    """Return the weight and bias of one linear layer that also normalizes."""
    scale = bn_w * braze.rsqrt(bn_rv + bn_eps)
    weight = linear_w * scale.unsqueeze(-1).to(linear_w.dtype)
    bias = (-bn_rm if linear_b is None else linear_b - bn_rm) * scale + bn_b
    return _like(weight, linear_w), _new_bias(bias, linear_w, linear_b)


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """Return a copy of `conv` that computes `bn(conv(x))`. A transposed convolution needs `transpose`."""
    return _fused_copy(conv, bn, fuse_conv_bn_weights, transpose)


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    """Return a copy of `linear` that computes `bn(linear(x))`."""
    if bn.num_features not in (1, linear.out_features):
        raise AssertionError(f"cannot fuse {linear.out_features} outputs with a norm of {bn.num_features}")
    return _fused_copy(linear, bn, fuse_linear_bn_weights)
