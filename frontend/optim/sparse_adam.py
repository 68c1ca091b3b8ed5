"""Adam for sparse gradients: a row's moments move only in the steps that use the row."""

from __future__ import annotations

from typing import Any

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.adam import moments
from braze.optim.elementwise import ElementwiseOptimizer, descent, stored
from braze.optim.optimizer import Group, Optimizer, ParamsT
from braze.optim.rows import Rows
from braze.runtime.failures import was_undone


@composite
def sparse_adam(
    grad: Value, parameter: Value, mean: Value, square: Value, step_size: Operand, mean_gain: Operand,
    beta2: Operand, square_gain: Operand, eps: Operand, maximize: int,
) -> tuple[Value | None, ...]:  # fmt: skip
    grad = descent(grad, parameter, None, maximize)
    mean, square = moments(grad, mean, square, mean_gain, beta2, square_gain)
    return stored(parameter, parameter.widened() - mean / (ir.sqrt(square) + eps) * step_size, mean, square)


class SparseAdam(ElementwiseOptimizer):
    """Its count of steps is a plain integer, as PyTorch's is."""

    __setstate__ = Optimizer.__setstate__

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-3, betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8, maximize: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)
        if not (lr > 0 and eps > 0):
            raise ValueError(f"SparseAdam: invalid lr {lr} or eps {eps}; both must be positive")
        if any(x.is_sparse or x.is_complex() for group in self.param_groups for x in group["params"]):
            raise ValueError("SparseAdam requires dense, real parameters")

    def _forget_failed_step(self) -> None:
        for parameter, state in self.state.items():
            state["step"] -= was_undone(parameter._cell.node)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        if parameters:
            raise RuntimeError("SparseAdam does not support dense gradients; use Adam")

    def _update_sparse(self, group: Group, parameters: list[Tensor]) -> None:
        beta1, beta2 = map(float, group["betas"])
        settings = (1 - beta1, beta2, 1 - beta2, float(group["eps"]), int(group["maximize"]))
        for parameter in parameters:
            rows = Rows(parameter)
            state: dict[str, Any] = self.state[parameter]
            if not state:
                state.update(
                    step=0, exp_avg=braze.zeros_like(parameter), exp_avg_sq=braze.zeros_like(parameter)
                )
            step = int(state["step"]) + 1
            size = float(group["lr"]) * (1 - beta2**step) ** 0.5 / (1 - beta1**step)
            targets = (parameter, state["exp_avg"], state["exp_avg_sq"])
            rows.write(targets, sparse_adam(rows.grad, *rows.of(*targets), size, *settings))
            state["step"] = step
