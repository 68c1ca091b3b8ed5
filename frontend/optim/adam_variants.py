"""Adamax, RAdam and NAdam."""

from __future__ import annotations

from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.optim.adam import moments
from braze.optim.elementwise import (
    ElementwiseOptimizer,
    State,
    descent,
    penalty_and_sign,
    scalar_state,
    stored,
    write,
    zero_state,
)
from braze.optim.optimizer import Group, ParamsT


@composite(keeps_layout=True)
def adamax(
    grad: Value,
    parameter: Value,
    mean: Value,
    largest: Value,
    step_size: Operand,
    mean_gain: Operand,
    beta2: Operand,
    eps: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    mean = mean.widened() + (grad - mean.widened()) * mean_gain
    largest = ir.maximum(largest.widened() * beta2, ir.abs(grad) + eps)
    return stored(parameter, parameter.widened() - mean * step_size / largest, mean, largest)


class Adamax(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, foreach=foreach,
            maximize=maximize, differentiable=differentiable, capturable=capturable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        return zero_state(group, parameter, "exp_avg", "exp_inf")

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, beta1, beta2 = map(float, (group["lr"], *group["betas"]))
        settings = (1 - beta1, beta2, float(group["eps"]), *penalty_and_sign(group))
        for parameter, state, step in self._counted(group, parameters):
            targets = (parameter, state["exp_avg"], state["exp_inf"])
            step_size = lr / (1 - beta1**step)
            write(targets, adamax(parameter._grad, *targets, step_size, *settings), "Adamax")


@composite(keeps_layout=True)
def radam(
    grad: Value,
    parameter: Value,
    mean: Value,
    square: Value,
    step_size: Operand,
    rectifier: Operand,
    mean_gain: Operand,
    beta2: Operand,
    square_gain: Operand,
    eps: Operand,
    shrink: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    mean, square = moments(grad, mean, square, mean_gain, beta2, square_gain)
    direction = ir.where(ir.lt(0, rectifier), mean * rectifier / (ir.sqrt(square) + eps), mean)
    return stored(parameter, parameter.widened() * shrink - direction * step_size, mean, square)


def _settings(group: Group, lr: float, beta1: float, beta2: float) -> tuple[Any, ...]:
    """Return the last arguments of `radam` and `nadam`, which all of a group's parameters share."""
    decay, maximize = penalty_and_sign(group)
    decays = (1 - lr * decay, None) if decay and group["decoupled_weight_decay"] else (1.0, decay)
    return 1 - beta1, beta2, 1 - beta2, float(group["eps"]), *decays, maximize


def _rectifier(beta2: float, step: float) -> float:
    """Return the scale of the adaptive step, or zero while the variance rests on too few samples."""
    limit, correction = 2 / (1 - beta2) - 1, 1 - beta2**step
    length = limit - 2 * step * beta2**step / correction
    if length <= 5:
        return 0.0
    return float(
        (correction * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)) ** 0.5
    )


class RAdam(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, maximize=maximize,
            foreach=foreach, capturable=capturable, decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        return zero_state(group, parameter, "exp_avg", "exp_avg_sq")

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, beta1, beta2 = map(float, (group["lr"], *group["betas"]))
        settings = _settings(group, lr, beta1, beta2)
        for parameter, state, step in self._counted(group, parameters):
            targets = (parameter, state["exp_avg"], state["exp_avg_sq"])
            scales = lr / (1 - beta1**step), _rectifier(beta2, step)
            write(targets, radam(parameter._grad, *targets, *scales, *settings), "RAdam")


@composite(keeps_layout=True)
def nadam(
    grad: Value,
    parameter: Value,
    mean: Value,
    square: Value,
    product: Value,
    lr: Operand,
    momentum: Operand,
    next_momentum: Operand,
    correction: Operand,
    mean_gain: Operand,
    beta2: Operand,
    square_gain: Operand,
    eps: Operand,
    shrink: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    mean, square = moments(grad, mean, square, mean_gain, beta2, square_gain)
    product = product * momentum
    so_far = product.to(dtypes.float64)
    now = (ir.as_value(lr) * (1 - momentum) / (1 - so_far)).to(grad.dtype)
    ahead = (ir.as_value(lr) * next_momentum / (1 - so_far * next_momentum)).to(grad.dtype)
    step = (grad * now + mean * ahead) / (ir.sqrt(square / correction) + eps)
    return *stored(parameter, parameter.widened() * shrink - step, mean, square), product


class NAdam(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay,
            momentum_decay=momentum_decay, decoupled_weight_decay=decoupled_weight_decay, maximize=maximize,
            foreach=foreach, capturable=capturable, differentiable=differentiable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        scalars = zero_state(group, parameter) | {"mu_product": scalar_state(parameter, 1.0)}
        return scalars | zero_state(group, parameter, "exp_avg", "exp_avg_sq")

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, beta1, beta2 = map(float, (group["lr"], *group["betas"]))
        settings = _settings(group, lr, beta1, beta2)
        for parameter, state, step in self._counted(group, parameters):
            momenta = [beta1 * (1 - 0.5 * 0.96 ** (at * group["momentum_decay"])) for at in (step, step + 1)]
            targets = (parameter, state["exp_avg"], state["exp_avg_sq"], state["mu_product"])
            results = nadam(parameter._grad, *targets, lr, *momenta, 1 - beta2**step, *settings)
            write(targets, results, "NAdam")
