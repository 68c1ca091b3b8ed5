"""Muon: momentum whose matrices are made nearly orthogonal by Newton-Schulz iterations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.optim.elementwise import ElementwiseOptimizer
from braze.optim.optimizer import Group, ParamsT

RATE_SCALES: dict[str | None, Callable[[int, int], float]] = {
    None: lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}
RATE_SCALES["original"] = RATE_SCALES[None]


def _orthogonalised(matrix: Tensor, group: Group) -> Any:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    x = matrix.to(dtypes.bfloat16)
    x = x / x.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in RATE_SCALES:
            raise ValueError(f"Muon: adjust_lr_fn must be one of {list(RATE_SCALES)}, not {adjust_lr_fn!r}")
        super().__init__(
            params, lr=lr, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov,
            ns_coefficients=ns_coefficients, eps=eps, ns_steps=ns_steps, adjust_lr_fn=adjust_lr_fn,
        )  # fmt: skip
        for parameter in (parameter for group in self.param_groups for parameter in group["params"]):
            if parameter.ndim != 2:
                raise ValueError(f"Muon updates matrices only, not a parameter of {list(parameter.shape)}")

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, momentum = float(group["lr"]), group["momentum"]
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state["momentum_buffer"] = parameter.new_zeros(parameter.shape)
            gradient: Any = parameter.grad
            velocity = state["momentum_buffer"].lerp_(gradient, 1 - momentum)
            direction = gradient.lerp(velocity, momentum) if group["nesterov"] else velocity
            rate = lr * RATE_SCALES[group["adjust_lr_fn"]](*parameter.shape)
            parameter.mul_(1 - lr * group["weight_decay"]).add_(
                _orthogonalised(direction, group), alpha=-rate
            )

    def _update_complex(self, group: Group, parameter: Tensor) -> None:
        raise RuntimeError("Muon does not support complex parameters")
