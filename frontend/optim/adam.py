"""Adam, with its weight decay as a penalty or decoupled."""

from __future__ import annotations

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.elementwise import ElementwiseOptimizer, State, descent, stored, write, zero_state
from braze.optim.optimizer import Group, ParamsT


def moments(
    grad: Value, mean: Value, square: Value, mean_gain: Operand, beta2: Operand, square_gain: Operand
) -> tuple[Value, Value]:
    """Return the running means of the gradient and of its square, one step on."""
    mean = mean.widened() + (grad - mean.widened()) * mean_gain
    return mean, square.widened() * beta2 + grad * square_gain * grad


@composite(keeps_layout=True)
def adam(
    parameter: Value,
    grad: Value,
    mean: Value,
    square: Value,
    largest: Value | None,
    step_size: Operand,
    correction: Operand,
    mean_gain: Operand,
    beta2: Operand,
    square_gain: Operand,
    eps: Operand,
    weight_decay: Operand | None,
    shrink: Operand | None,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, weight_decay, maximize)
    mean, square = moments(grad, mean, square, mean_gain, beta2, square_gain)
    if largest is not None:
        largest = ir.maximum(largest.widened(), square)
    spread = ir.sqrt(square if largest is None else largest) * correction + eps
    kept = parameter.widened() if shrink is None else parameter.widened() * shrink
    return stored(parameter, kept - mean * step_size / spread, mean, square, largest)


class Adam(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        tensors = [isinstance(option, Tensor) for option in (lr, *betas)]
        if tensors[1] != tensors[2]:
            raise ValueError(f"{type(self).__name__}: betas must be either both floats or both Tensors")
        if any(tensors) and foreach and not capturable:
            raise ValueError(
                f"{type(self).__name__}: a tensor lr or beta with foreach=True needs capturable=True"
            )
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, amsgrad=amsgrad,
            maximize=maximize, foreach=foreach, capturable=capturable, differentiable=differentiable,
            fused=fused, decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        return zero_state(group, parameter, "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"])

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, decay, amsgrad = float(group["lr"]), float(group["weight_decay"]), group["amsgrad"]
        beta1, beta2 = map(float, group["betas"])
        decays = (
            (None, 1 - lr * decay) if decay and group["decoupled_weight_decay"] else (decay or None, None)
        )
        fixed = (1 - beta1, beta2, 1 - beta2, float(group["eps"]), *decays, int(group["maximize"]))
        before = None
        for parameter, state, step in self._counted(group, parameters):
            # Parameters nearly always share their count, and so its corrections.
            if step is not before:
                before, settings = step, (lr / (1 - beta1**step), (1 - beta2**step) ** -0.5, *fixed)
            mean, square = state["exp_avg"], state["exp_avg_sq"]
            largest = state["max_exp_avg_sq"] if amsgrad else None
            new = adam(parameter, parameter._grad, mean, square, largest, *settings)
            write((parameter, mean, square, largest), new, "Adam")
