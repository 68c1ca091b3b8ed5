"""Affine maps."""

from __future__ import annotations

from braze import ir
from braze.composite import composite
from braze.ir import Value
from braze.nn.functional.common import same_dtype


@composite(autocast="low")
def linear(input: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.ndim not in (1, 2):
        raise RuntimeError(f"the weight must have 1 or 2 dimensions, not shape {list(weight.shape)}")
    same_dtype(input, bias)
    result = ir.matmul(input, weight.mT if weight.ndim == 2 else weight, rounded=False)
    return (result if bias is None else result + bias.expand(result.shape)).to(input.dtype)


@composite(autocast="low")
def bilinear(input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    if input1.shape[:-1] != input2.shape[:-1] or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]:
        raise RuntimeError(f"inputs {input1.shape} and {input2.shape} do not fit the weight {weight.shape}")
    same_dtype(input1, input2, bias)
    outputs, first, second = weight.shape
    partial = ir.matmul(input2, weight.reshape((outputs * first, second)).mT, rounded=False)
    result = (partial.reshape((*input1.shape[:-1], outputs, first)) * input1.unsqueeze(-2)).sum(-1)
    return (result if bias is None else result + bias).to(input1.dtype)
