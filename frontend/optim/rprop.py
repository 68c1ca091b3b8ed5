"""Resilient backpropagation: each element has a step size that follows the signs of its gradients."""

from __future__ import annotations

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.elementwise import ElementwiseOptimizer, State, descent, stored, write, zero_state
from braze.optim.optimizer import Group, ParamsT


@composite(keeps_layout=True)
def rprop(
    grad: Value,
    parameter: Value,
    previous: Value,
    size: Value,
    shrink: Operand,
    growth: Operand,
    smallest: Operand,
    largest: Operand,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad, size = descent(grad, parameter, None, maximize), size.widened()
    agreement = grad * previous.widened()
    size = ir.where(agreement > 0, size * growth, ir.where(agreement < 0, size * shrink, size))
    size = ir.minimum(ir.maximum(size, smallest), largest)
    grad = ir.where(agreement < 0, 0, grad)
    return stored(parameter, parameter.widened() - ir.sign(grad) * size, grad, size)


class Rprop(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: invalid etas {etas}; the first must be in (0, 1), the second above 1")
        super().__init__(
            params, lr=lr, etas=etas, step_sizes=step_sizes, foreach=foreach, maximize=maximize,
            differentiable=differentiable, capturable=capturable,
        )  # fmt: skip

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        sizes = parameter.new_full(parameter.shape, float(group["lr"]))
        return zero_state(group, parameter, "prev") | {"step_size": sizes}

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        settings = (*map(float, (*group["etas"], *group["step_sizes"])), int(group["maximize"]))
        for parameter, state, _ in self._counted(group, parameters):
            targets = (parameter, state["prev"], state["step_size"])
            write(targets, rprop(parameter._grad, *targets, *settings), "Rprop")
