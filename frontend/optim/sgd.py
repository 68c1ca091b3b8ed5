"""Stochastic gradient descent, with momentum."""

from __future__ import annotations

from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.elementwise import ElementwiseOptimizer, descent, stored, write
from braze.optim.optimizer import Group, ParamsT
from braze.optim.rows import refuse_weight_decay


@composite(keeps_layout=True)
def sgd(parameter: Value, grad: Value, lr: Operand, weight_decay: Operand | None, maximize: int) -> Value:
    return (parameter.widened() - descent(grad, parameter, weight_decay, maximize) * lr).to(parameter.dtype)


@composite(keeps_layout=True)
def sgd_momentum(
    parameter: Value,
    grad: Value,
    velocity: Value | None,
    lr: Operand,
    momentum: Operand,
    gain: Operand,
    weight_decay: Operand | None,
    nesterov: int,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    # A differentiable step in PyTorch starts the velocity with no history.
    velocity = ir.detach(grad) if velocity is None else velocity.widened() * momentum + grad * gain
    direction = grad + velocity * momentum if nesterov else velocity
    return stored(parameter, parameter.widened() - direction * lr, velocity)


class SGD(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("SGD: Nesterov momentum needs a positive momentum and no dampening")
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused,
        )  # fmt: skip

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, decay, maximize = float(group["lr"]), float(group["weight_decay"]) or None, int(group["maximize"])
        if not group["momentum"]:
            for parameter in parameters:
                write((parameter,), (sgd(parameter, parameter._grad, lr, decay, maximize),), "SGD")
            return
        settings = (
            lr,
            float(group["momentum"]),
            1.0 - group["dampening"],
            decay,
            int(group["nesterov"]),
            maximize,
        )
        for parameter in parameters:
            state = self.state[parameter]
            velocity = state.get("momentum_buffer")
            if velocity is not None and velocity.is_sparse:
                velocity = state["momentum_buffer"] = velocity.to_dense()
            new = sgd_momentum(parameter, parameter._grad, velocity, *settings)
            write((parameter, velocity), new, "SGD")
            if velocity is None:
                state["momentum_buffer"] = new[1]

    def _update_sparse(self, group: Group, parameters: list[Tensor]) -> None:
        refuse_weight_decay("SGD", group)
        lr, momentum = float(group["lr"]), float(group["momentum"])
        for parameter in parameters:
            direction: Any = parameter._grad
            direction = -direction if group["maximize"] else direction
            if momentum:
                state = self.state[parameter]
                if (velocity := state.get("momentum_buffer")) is None:
                    velocity = direction.clone()
                else:
                    velocity = (velocity * momentum).add(direction, alpha=1 - group["dampening"])
                # Coalescing keeps it from growing with the number of steps.
                velocity = state["momentum_buffer"] = velocity.coalesce() if velocity.is_sparse else velocity
                direction = direction.add(velocity, alpha=momentum) if group["nesterov"] else velocity
            if direction.is_sparse and not parameter.is_sparse:
                parameter.index_put_(tuple(direction._indices()), direction._values() * -lr, accumulate=True)
            else:
                parameter.add_(direction, alpha=-lr)
