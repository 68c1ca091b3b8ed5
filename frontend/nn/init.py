"""Initial values for parameters. Each draws from the random stream just as PyTorch's does."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.recording.overriding import overridable_by_keyword
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor

_GAINS = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_GAINS |= {f"conv{kind}{rank}d": 1 for kind in ("", "_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps activations' variance through a nonlinearity."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, (int, float, type(None))):
            raise ValueError(f"negative_slope {param} not a valid number")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need 2 dimensions or more, not shape {list(tensor.shape)}")
    field = math.prod(tensor.shape[2:])
    return tensor.shape[1] * field, tensor.shape[0] * field


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


@overridable_by_keyword
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Fill a tensor with uniform draws."""
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


@overridable_by_keyword
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Fill a tensor with normal draws."""
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Fill a tensor with normal draws that lie between `a` and `b`."""
    if not a < b or std <= 0:
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, but got a={a}, b={b}, std={std}")
    if tensor.is_meta:  # Rejection reads values, which a meta tensor lacks.
        return tensor
    low, high = (math.erf((edge - mean) / std / math.sqrt(2)) for edge in (a, b))
    peak = ((min(max(mean, a), b) - mean) / std) ** 2

    def draw() -> tuple[Tensor, Tensor]:
        """Return candidates, and which are rejected. A narrow interval proposes uniformly instead."""
        if (high - low) / 2 > 0.3:
            drawn = braze.empty_like(tensor).normal_(mean, std, generator=generator)
            return drawn, (drawn < a) | (drawn > b)
        drawn = braze.empty_like(tensor).uniform_(a, b, generator=generator)
        luck = braze.empty_like(tensor).uniform_(generator=generator)
        return drawn, luck.log() > (peak - ((drawn - mean) / std) ** 2) / 2

    result, pending = draw()
    while pending.any():
        drawn, rejected = draw()
        result, pending = braze.where(pending, drawn, result), pending & rejected
    with no_grad():
        return tensor.copy_(result)


@overridable_by_keyword
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill a tensor with a value."""
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill a tensor with ones."""
    with no_grad():
        return tensor.fill_(1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill a tensor with zeros."""
    with no_grad():
        return tensor.zero_()


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: needs 2 dimensions, not shape {list(tensor.shape)}")
    with no_grad():
        return tensor.copy_(braze.eye(*tensor.shape, device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes its input through."""
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: shape {list(tensor.shape)} is no convolution weight of {groups} groups")
    identity = braze.eye(tensor.shape[0] // groups, tensor.shape[1], device=tensor.device).repeat(groups, 1)
    with no_grad():
        tensor.zero_()[(..., *[extent // 2 for extent in tensor.shape[2:]])] = identity
    return tensor


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Fill a weight with uniform draws, scaled for the mean of its fans."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    with no_grad():
        return tensor.uniform_(-bound, bound, generator=generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Fill a weight with normal draws, scaled for the mean of its fans."""
    with no_grad():
        return tensor.normal_(0.0, _xavier_deviation(tensor, gain), generator=generator)


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)


@overridable_by_keyword
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Fill a weight with uniform draws, scaled for its fan-in or fan-out."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    with no_grad():
        return tensor.uniform_(-bound, bound, generator=generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Fill a weight with normal draws, scaled for its fan-in or fan-out."""
    with no_grad():
        return tensor.normal_(0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator=generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Fill a weight with a random orthogonal matrix."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: needs 2 dimensions or more, not shape {list(tensor.shape)}")
    if tensor.numel() == 0:
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    drawn = tensor.new_empty((rows, columns)).normal_(0, 1, generator=generator)
    q, r = braze.linalg.qr(drawn.t() if rows < columns else drawn)
    q = q * r.diagonal().sign() * gain
    with no_grad():
        return tensor.copy_((q.t() if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Fill a matrix with normal draws, and zero a share of each column."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: needs 2 dimensions, not shape {list(tensor.shape)}")
    rows, columns = tensor.shape
    with no_grad():
        tensor.normal_(0, std, generator=generator)
        for column in range(columns):
            tensor[braze.randperm(rows)[: math.ceil(sparsity * rows)], column] = 0
    return tensor


def _reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """The default of linear and convolution layers."""
    kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in, _ = _calculate_fan_in_and_fan_out(weight)
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        uniform_(bias, -bound, bound)


# The older spellings, which scripts still use.
uniform, normal, constant, eye, dirac, orthogonal, sparse = (
    uniform_, normal_, constant_, eye_, dirac_, orthogonal_, sparse_,
)  # fmt: skip
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
