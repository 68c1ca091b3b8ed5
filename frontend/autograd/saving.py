"""How the tape holds a tensor that a gradient reads, so that later edits reach it as they do in PyTorch.

A gradient here may read other tensors than PyTorch's does. Raising when those have been written to would stop
a program that PyTorch runs, so the tape keeps their old values too. It raises only where PyTorch is known to.
"""

from __future__ import annotations

import enum

from braze.calls import Call


class Held(enum.Enum):
    TENSOR = "sees `x.data = y` and writes through `x.data`"
    MEMORY = "sees only writes through `x.data`"
    VALUE = "sees neither"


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
# PyTorch saves something computed from the inputs of these, or a view of them.
READ_A_COPY = """
    corrcoef cov cumulative_trapezoid float_power frexp gaussian_nll_loss gradient l1_loss linalg_cholesky
    linalg_eigvalsh linalg_lu linalg_qr linalg_svdvals mode nanquantile ndtr ndtri quantile tanhshrink topk
    trapezoid
"""
READ_A_VIEW = "adaptive_max_pool1d bilinear einsum kron linalg_vander max_pool1d tensordot"
IGNORE_THEIR_RESULTS = "batch_norm cummax cummin group_norm layer_norm linalg_vander rms_norm"
_INPUTS, _RESULTS = frozenset(READ_THEIR_INPUTS.split()), frozenset(READ_THEIR_RESULTS.split())


def how_held(call: Call, position: int) -> Held:
    """`position` counts the call's inputs, and then its results."""
    if position >= len(call.layouts):
        return Held.VALUE if call.name in IGNORE_THEIR_RESULTS.split() else Held.MEMORY
    ranks = [len(layout.shape) for layout in call.layouts]
    match call.name:
        case "linear":
            return Held.TENSOR if position == 0 and ranks[0] == 2 else Held.MEMORY
        case "matmul":
            return Held.TENSOR if max(ranks) <= 2 or (position == 1 and ranks[1] <= 2) else Held.MEMORY
        case "cross_entropy" | "ldexp":
            return Held.TENSOR if position else Held.VALUE
        case "scaled_dot_product_attention":
            return Held.TENSOR if ranks[0] == 4 else Held.MEMORY if position == 2 else Held.VALUE
        case "prelu":
            return Held.MEMORY if position else Held.TENSOR
    if call.name in READ_A_COPY.split():
        return Held.VALUE
    return Held.MEMORY if call.name in READ_A_VIEW.split() else Held.TENSOR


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
