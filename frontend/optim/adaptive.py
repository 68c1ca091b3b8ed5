"""RMSprop, Adagrad and Adadelta, which scale each step by the history of squared gradients."""

from __future__ import annotations

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.elementwise import (
    ElementwiseOptimizer,
    State,
    descent,
    penalty_and_sign,
    stored,
    write,
    zero_state,
)
from braze.optim.optimizer import Group, ParamsT
from braze.optim.rows import Rows, refuse_weight_decay


@composite(keeps_layout=True)
def rmsprop(
    grad: Value,
    parameter: Value,
    square: Value,
    velocity: Value | None,
    mean: Value | None,
    lr: Operand,
    alpha: Operand,
    gain: Operand,
    momentum: Operand,
    eps: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    variance = square = square.widened() * alpha + grad * gain * grad
    if mean is not None:
        mean = mean.widened() + (grad - mean.widened()) * gain
        variance = square - mean * mean
    direction = grad / (ir.sqrt(variance) + eps)
    if velocity is not None:
        direction = velocity = velocity.widened() * momentum + direction
    return stored(parameter, parameter.widened() - direction * lr, square, velocity, mean)


class RMSprop(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, alpha=alpha, eps=eps, centered=centered,
            weight_decay=weight_decay, capturable=capturable, foreach=foreach, maximize=maximize,
            differentiable=differentiable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        names = ["momentum_buffer"] * int(group["momentum"] > 0) + ["grad_avg"] * group["centered"]
        return zero_state(group, parameter, "square_avg", *names)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, alpha, momentum, eps = (float(group[name]) for name in ("lr", "alpha", "momentum", "eps"))
        settings = (lr, alpha, 1 - alpha, momentum, eps, *penalty_and_sign(group))
        for parameter, state, _ in self._counted(group, parameters):
            velocity = state["momentum_buffer"] if momentum else None
            targets = (parameter, state["square_avg"], velocity, state.get("grad_avg"))
            write(targets, rmsprop(parameter._grad, *targets, *settings), "RMSprop")


@composite(keeps_layout=True)
def adagrad(
    grad: Value,
    parameter: Value,
    total: Value,
    lr: Operand,
    eps: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    total = total.widened() + grad * grad
    return stored(parameter, parameter.widened() - grad * lr / (ir.sqrt(total) + eps), total)


class Adagrad(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr=lr, lr_decay=lr_decay, eps=eps, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, foreach=foreach, maximize=maximize,
            differentiable=differentiable, fused=fused,
        )  # fmt: skip
        # Unlike the other optimizers, PyTorch's Adagrad has its state from the outset.
        for group in self.param_groups:
            for parameter in group["params"]:
                self.state[parameter] = self._new_state(group, parameter)

    def share_memory(self) -> None:
        """Let other processes see the sums of squares."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        start = group["initial_accumulator_value"]
        total = parameter.new_full(
            parameter.shape, complex(start, start) if parameter.is_complex() else start
        )
        return zero_state(group, parameter) | {"sum": total}

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, settings = float(group["lr"]), (float(group["eps"]), *penalty_and_sign(group))
        for parameter, state, step in self._counted(group, parameters):
            decayed = lr / (1 + (step - 1) * group["lr_decay"])
            targets = (parameter, state["sum"])
            write(targets, adagrad(parameter._grad, *targets, decayed, *settings), "Adagrad")

    def _update_sparse(self, group: Group, parameters: list[Tensor]) -> None:
        refuse_weight_decay("Adagrad", group)
        lr, settings = float(group["lr"]), (float(group["eps"]), *penalty_and_sign(group))
        for parameter, state, step in self._counted(group, parameters):
            decayed = lr / (1 + (step - 1) * group["lr_decay"])
            rows, targets = Rows(parameter), (parameter, state["sum"])
            rows.write(targets, adagrad(rows.grad, *rows.of(*targets), decayed, *settings))


@composite(keeps_layout=True)
def adadelta(
    grad: Value,
    parameter: Value,
    square: Value,
    moved: Value,
    lr: Operand,
    rho: Operand,
    gain: Operand,
    eps: Operand,
    weight_decay: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    square = square.widened() * rho + grad * gain * grad
    delta = ir.sqrt(moved.widened() + eps) / ir.sqrt(square + eps) * grad
    moved = moved.widened() * rho + delta * gain * delta
    return stored(parameter, parameter.widened() - delta * lr, square, moved)


class Adadelta(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Adadelta: invalid rho {rho}; it must be in [0, 1]")
        super().__init__(
            params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize,
            capturable=capturable, foreach=foreach, differentiable=differentiable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        return zero_state(group, parameter, "square_avg", "acc_delta")

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, rho, eps = (float(group[name]) for name in ("lr", "rho", "eps"))
        settings = (lr, rho, 1 - rho, eps, *penalty_and_sign(group))
        for parameter, state, _ in self._counted(group, parameters):
            targets = (parameter, state["square_avg"], state["acc_delta"])
            write(targets, adadelta(parameter._grad, *targets, *settings), "Adadelta")
