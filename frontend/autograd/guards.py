"""Which saved tensors make `backward()` raise if they have been written to since.

A gradient here may read other tensors than PyTorch's does. Raising for those would stop a program that
PyTorch runs, so the tape keeps their old values instead. It raises only where PyTorch is known to.
"""

from __future__ import annotations

from braze.calls import Call

READ_THEIR_INPUTS = """
    abs acos acosh addbmm addcdiv addcmul addmm addmv amax amin asin asinh atan atan2 atanh baddbmm
    binary_cross_entropy binary_cross_entropy_with_logits bmm clamp clamp_max clamp_min cos cosh cumprod dot
    elu erf erfc erfinv gather gelu glu hardsigmoid hardswish hardtanh huber_loss hypot index_select
    layer_norm leaky_relu lerp lgamma log log10 log1p log2 logaddexp logit logsigmoid logsumexp masked_fill
    max_pool2d max_pool3d maximum minimum mish mm mse_loss mul mv pow prod scatter scatter_add silu sin sinh
    softplus std var where
"""
READ_THEIR_RESULTS = """
    amax amin cumprod exp exp2 expm1 hypot log_softmax logsumexp max min pow reciprocal relu rsqrt sigmoid
    softmax sort sqrt std tan tanh topk
"""
_INPUTS, _RESULTS = frozenset(READ_THEIR_INPUTS.split()), frozenset(READ_THEIR_RESULTS.split())


def is_guarded(call: Call, position: int) -> bool:
    """`position` counts the call's inputs, and then its results."""
    if position >= len(call.layouts):
        return call.name in _RESULTS
    layout = call.layouts[position]
    # PyTorch may save a copy of a product's operand, a padded image, or the reciprocal of a divisor.
    match call.name:
        case "linear":
            return layout.contiguous or len(layout.shape) <= 2
        case "matmul":
            return len(layout.shape) <= 2 and all(len(x.shape) <= 3 for x in call.layouts)
        case "div":
            return len(call.layouts) == 2
        case "conv1d" | "conv2d" | "conv3d" | "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d":
            return position == 1
    return call.name in _INPUTS
