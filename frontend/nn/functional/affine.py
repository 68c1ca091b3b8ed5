"""Affine maps."""

from __future__ import annotations

from collections.abc import Sequence

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.saving import Saves
from braze.core.tensor.layout import Layout
from braze.ir import Value
from braze.nn.functional.common import same_dtype


def _linear_saves(layouts: Sequence[Layout], position: int) -> Saves:
    """PyTorch multiplies a transposed weight by the input as a matrix, which may be a copy."""
    layout = layouts[position]
    viewed = Saves.UNSTATED if position == 0 and len(layout.shape) == 2 else Saves.VIEWS
    return viewed | Saves.INPUTS if layout.contiguous or len(layout.shape) <= 2 else viewed


@composite(autocast="low", saves=_linear_saves)
def linear(input: Value, weight: Value, bias: Value | None = None) -> Value:
    """Compute input @ weight.T + bias."""
    if weight.ndim not in (1, 2):
        raise RuntimeError(f"the weight must have 1 or 2 dimensions, not shape {list(weight.shape)}")
    same_dtype(input, bias)
    result = ir.matmul(input, weight.mT if weight.ndim == 2 else weight, rounded=False)
    return (result if bias is None else result + bias.expand(result.shape)).to(input.dtype)


@composite(autocast="low", saves=Saves.VIEWS)
def bilinear(input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    """Compute input1 @ weight[k] @ input2 + bias[k] for each output k."""
    if input1.shape[:-1] != input2.shape[:-1] or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]:
        raise RuntimeError(f"inputs {input1.shape} and {input2.shape} do not fit the weight {weight.shape}")
    same_dtype(input1, input2, bias)
    outputs, first, second = weight.shape
    partial = ir.matmul(input2, weight.reshape((outputs * first, second)).mT, rounded=False)
    result = (partial.reshape((*input1.shape[:-1], outputs, first)) * input1.unsqueeze(-2)).sum(-1)
    return (result if bias is None else result + bias).to(input1.dtype)
