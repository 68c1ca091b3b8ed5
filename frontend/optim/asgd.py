"""Averaged stochastic gradient descent."""

from __future__ import annotations

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.elementwise import (
    ElementwiseOptimizer,
    State,
    descent,
    penalty_and_sign,
    scalar_state,
    stored,
    write,
)
from braze.optim.optimizer import Group, ParamsT
from braze.optim.step_counts import new_count


@composite(keeps_layout=True)
def asgd(
    grad: Value,
    parameter: Value,
    average: Value,
    rate: Value,
    share: Value,
    next_rate: Operand,
    next_share: Operand,
    decay: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    moved = parameter.widened() * (1 - rate.widened() * decay) - grad * rate
    average = ir.where(ir.eq(share, 1), moved, average.widened() + (moved - average.widened()) * share)
    return *stored(parameter, moved, average), ir.full_like(rate, next_rate), ir.full_like(share, next_share)


class ASGD(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay, foreach=foreach,
            maximize=maximize, differentiable=differentiable, capturable=capturable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        return {
            "step": new_count(0, group, parameter, beside=True),
            "eta": scalar_state(parameter, float(group["lr"])),
            "mu": scalar_state(parameter, 1.0),
            "ax": braze.zeros_like(parameter),
        }

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, decay = float(group["lr"]), float(group["lambd"])
        for parameter, state, step in self._counted(group, parameters):
            rate = lr / (1 + decay * lr * step) ** group["alpha"]
            share = 1 / max(1, step - group["t0"])
            targets = (parameter, state["ax"], state["eta"], state["mu"])
            results = asgd(parameter._grad, *targets, rate, share, decay, *penalty_and_sign(group))
            write(targets, results, "ASGD")
