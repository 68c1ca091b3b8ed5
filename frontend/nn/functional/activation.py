"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite
from braze.core.recording.saving import Saves
from braze.core.recording.writes import in_place
from braze.core.tensor.layout import Layout
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.nn.functional.common import along, clamped, floating, inexact, same_dtype
from braze.ops.arithmetic import elementwise
from braze.ops.mathematics import sigmoid as _logistic

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _overwrite(function: Callable[..., Any], input: Tensor, *settings: Any) -> Any:
    return in_place(function, function.__name__.strip("_") + "_")(input, *settings)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Replace negative elements by zero."""
    return input.relu_() if inplace else braze.relu(input)


def sigmoid(input: Tensor) -> Tensor:
    """Compute 1 / (1 + exp(-x))."""
    return braze.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """Take hyperbolic tangents."""
    return braze.tanh(input)


def _implicit_dim(input: Tensor) -> int:
    return 0 if input.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """Turn scores into probabilities along a dimension."""
    return braze.softmax(
        input if dtype is None else input.to(dtype), _implicit_dim(input) if dim is None else dim
    )


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """Compute the logarithm of `softmax`, with no overflow."""
    dim = _implicit_dim(input) if dim is None else dim
    return braze.log_softmax(input if dtype is None else input.to(dtype), dim)


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """Apply `softmax` to the negated scores."""
    return softmax(-input, dim, dtype=dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Draw a category for each row of logits, in a form that has a gradient."""
    soft = softmax((logits - logits.new_empty(logits.shape).exponential_().log()) / tau, dim)
    if not hard:
        return soft
    return braze.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) - soft.detach() + soft


@elementwise(saves=Saves.INPUTS)
def gelu(input: Value, approximate: str = "none") -> Value:
    """Scale each element by the normal distribution's probability below it."""
    x = floating(input)
    if approximate == "tanh":
        return (0.5 * x * (1 + ir.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))).to(
            input.dtype
        )
    if approximate != "none":
        raise RuntimeError(f"approximate must be 'none' or 'tanh', not {approximate!r}")

    def cumulative(x: Value) -> Value:
        return 0.5 * (1 + ir.erf(x * math.sqrt(0.5)))

    def rule(grad: Value, out: Value, x: Value) -> list[Value]:
        return [grad * (cumulative(x) + x * (ir.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))))]

    return ir.with_gradient(x * cumulative(x), [x], rule).to(input.dtype)


@elementwise(saves=Saves.INPUTS)
def _silu(input: Value) -> Value:
    def rule(grad: Value, out: Value, x: Value) -> list[Value]:
        gate = _logistic(x)
        return [grad * gate * (1 + x * (1 - gate))]

    x = inexact(input)
    return ir.with_gradient(x / (1 + ir.exp(-x)), [x], rule).to(input.dtype)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Scale each element by its sigmoid."""
    return _overwrite(_silu, input) if inplace else _silu(input)


@composite(saves=Saves.INPUTS)
def logsigmoid(input: Value) -> Value:
    """Compute the logarithm of `sigmoid`, with no overflow."""
    x = floating(input)
    result = ir.minimum(x, 0) - ir.log1p(ir.exp(-ir.abs(x)))
    return ir.with_gradient(result, [x], lambda grad, out, x: [grad * _logistic(-x)]).to(input.dtype)


@elementwise(autocast="float32 on cuda", saves=Saves.INPUTS)
def softplus(input: Value, beta: Operand = 1.0, threshold: Operand = 20.0) -> Value:
    """Compute log(1 + exp(beta * x)) / beta, a smooth `relu`."""
    x = floating(input)
    scaled = x * beta
    return ir.where(scaled > threshold, x, -logsigmoid(-scaled) / beta).to(input.dtype)


@elementwise(saves=Saves.INPUTS)
def _mish(input: Value) -> Value:
    x = floating(input)
    return (x * ir.tanh(-logsigmoid(-x))).to(input.dtype)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Scale each element by tanh(softplus(x))."""
    return _overwrite(_mish, input) if inplace else _mish(input)


@elementwise(saves=Saves.INPUTS)
def _elu(input: Value, alpha: Operand, scale: Operand, input_scale: Operand) -> Value:
    x = floating(input)
    negative = ir.expm1(ir.where(x > 0, 0, x) * input_scale) * alpha
    return (ir.where(x > 0, x, negative) * scale).to(input.dtype)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Keep positive elements, and map the rest to alpha * expm1(x)."""
    return _overwrite(_elu, input, alpha, 1, 1) if inplace else _elu(input, alpha, 1, 1)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply `elu` with the constants that keep activations normalized."""
    settings = (SELU_ALPHA, SELU_SCALE, 1)
    return _overwrite(_elu, input, *settings) if inplace else _elu(input, *settings)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Keep positive elements, and map the rest to alpha * expm1(x / alpha)."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return _overwrite(_elu, input, alpha, 1, 1 / alpha) if inplace else _elu(input, alpha, 1, 1 / alpha)


@elementwise(saves=Saves.INPUTS)
def _leaky_relu(input: Value, slope: Operand) -> Value:
    x = floating(input)
    return ir.where(x > 0, x, x * slope).to(input.dtype)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Scale negative elements by a small slope."""
    return _overwrite(_leaky_relu, input, negative_slope) if inplace else _leaky_relu(input, negative_slope)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """Scale negative elements by random slopes in training, and by their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} exceeds the upper bound {upper}")
    slope: Any = braze.empty_like(input).uniform_(lower, upper) if training else (lower + upper) / 2
    return leaky_relu(input, slope, inplace)


def _prelu_saves(layouts: Sequence[Layout], position: int) -> Saves:
    return Saves.VIEWS if position else Saves.UNSTATED


@elementwise(saves=_prelu_saves)
def prelu(input: Value, weight: Value) -> Value:
    """Scale negative elements by a learned slope for each channel."""
    same_dtype(input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(f"a weight of shape {list(weight.shape)} does not fit {channels} channels")
    slope = weight.reshape(()) if weight.numel() == 1 else along(weight, 1, input.ndim)
    return ir.where(input > 0, input, floating(input) * slope).to(input.dtype)


@elementwise(saves=Saves.INPUTS)
def _hardtanh(input: Value, low: Operand, high: Operand) -> Value:
    bounds = [ir.as_value(bound).to(input.dtype) for bound in (low, high)]

    def rule(grad: Value, out: Value, x: Value, low: Value, high: Value) -> list[Value | None]:
        return [ir.where((x <= low) | (x >= high), 0, grad), None, None]

    return ir.with_gradient(clamped(input, *bounds), [input, *bounds], rule)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamp each element between two bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} exceeds max_val {max_val}")
    return _overwrite(_hardtanh, input, min_val, max_val) if inplace else _hardtanh(input, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp each element between 0 and 6."""
    return hardtanh(input, 0.0, 6.0, inplace)


@elementwise(saves=Saves.INPUTS)
def _hardsigmoid(input: Value) -> Any:
    return ((_hardtanh(floating(input), -3, 3) + 3) / 6).to(input.dtype)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp x / 6 + 1 / 2 between 0 and 1."""
    return _overwrite(_hardsigmoid, input) if inplace else _hardsigmoid(input)


@elementwise(saves=Saves.INPUTS)
def _hardswish(input: Value) -> Any:
    x = floating(input)
    return (x * (_hardtanh(x, -3, 3) + 3) / 6).to(input.dtype)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Scale each element by its `hardsigmoid`."""
    return _overwrite(_hardswish, input) if inplace else _hardswish(input)


@elementwise
def _threshold(input: Value, threshold: Operand, value: Operand) -> Value:
    limit, fill = (ir.as_value(number).to(input.dtype) for number in (threshold, value))
    return ir.where(input <= limit, fill, input)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace the elements at or below `threshold` by `value`."""
    return _overwrite(_threshold, input, threshold, value) if inplace else _threshold(input, threshold, value)


@elementwise
def hardshrink(input: Value, lambd: Operand = 0.5) -> Value:
    """Zero the elements within `lambd` of zero."""
    floating(input)
    return ir.where(ir.abs(input) <= lambd, 0, input)


@elementwise
def _softshrink(input: Value, lambd: Operand) -> Value:
    x = floating(input)
    return ir.where(ir.abs(x) <= lambd, 0, ir.where(x > 0, x - lambd, x + lambd)).to(input.dtype)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element toward zero by `lambd`, stopping there."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but is {lambd}")
    return _softshrink(input, lambd)


@elementwise
def softsign(input: Value) -> Value:
    """Compute x / (1 + |x|)."""
    return input / (ir.abs(input) + 1)


@elementwise(saves=Saves.COPIES)
def tanhshrink(input: Value) -> Value:
    """Compute x - tanh(x)."""
    return input - ir.tanh(input)


@composite(keeps_layout=result_strides.like_first, saves=Saves.INPUTS)
def glu(input: Value, dim: int = -1) -> Value:
    """Gate the first half of a dimension by the sigmoid of the second."""
    dim = ir.wrap_dim(dim, input.ndim)
    if input.ndim == 0 or input.shape[dim] % 2 != 0:
        raise RuntimeError(f"dimension {dim} of shape {list(input.shape)} cannot be halved")
    x, half = floating(input), input.shape[dim] // 2
    return (x.narrow(dim, 0, half) * _logistic(x.narrow(dim, half, half))).to(input.dtype)


relu_, elu_, selu_, celu_, leaky_relu_, rrelu_, hardtanh_, threshold_ = (
    in_place(function, function.__name__ + "_")
    for function in (relu, elu, selu, celu, leaky_relu, rrelu, hardtanh, threshold)
)
