"""Adafactor: a matrix's second moments are kept as one mean for each row and one for each column."""

from __future__ import annotations

import math

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value
from braze.optim.elementwise import ElementwiseOptimizer, State, descent, stored, write, zero_state
from braze.optim.optimizer import Group, Optimizer, ParamsT


def _blended(average: Value, latest: Value, kept: Operand, share: Operand) -> Value:
    return average.widened() * kept + latest * share


def _root_mean_square(x: Value) -> Value:
    return ir.sqrt((x * x).mean())


@composite(keeps_layout=True)
def adafactor(
    grad: Value,
    parameter: Value,
    variance: Value | None,
    rows: Value | None,
    columns: Value | None,
    kept: Operand,
    share: Operand,
    rate: Operand,
    shrink: Operand,
    least_mean: Operand,
    least_variance: Operand,
    least_scale: Operand,
    threshold: Operand,
    maximize: int,
) -> tuple[Value | None, ...]:
    grad = descent(grad, parameter, None, maximize)
    squares = grad * grad
    if variance is not None:
        estimate = variance = _blended(variance, squares, kept, share)
    else:
        assert rows is not None and columns is not None
        rows = _blended(rows, squares.mean([-1], True), kept, share)
        columns = _blended(columns, squares.mean([-2], True), kept, share)
        estimate = rows * columns / ir.maximum(rows.mean([-2], True), least_mean)
    update = grad / ir.sqrt(ir.maximum(estimate, least_variance))
    scale = ir.maximum(_root_mean_square(parameter.widened()), least_scale) * rate
    clipping = ir.maximum(_root_mean_square(update) / threshold, 1)
    moved = parameter.widened() * shrink - update * (scale / clipping)
    return stored(parameter, moved, variance, rows, columns)


class Adafactor(ElementwiseOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "beta2_decay": beta2_decay, "eps": eps, "d": d, "weight_decay": weight_decay,
            "foreach": foreach, "maximize": maximize,
        }  # fmt: skip
        for option, valid, rule in (
            ("lr", (not isinstance(lr, Tensor) or lr.numel() == 1) and lr >= 0, "one number, at least 0"),
            ("beta2_decay", beta2_decay <= 0, "at most 0"),
            ("eps", (eps[0] is None or eps[0] >= 0) and eps[1] >= 0, "a pair with nothing negative"),
            ("d", d >= 1, "at least 1"),
            ("weight_decay", weight_decay >= 0, "at least 0"),
        ):
            if not valid:
                raise ValueError(f"Adafactor: invalid {option} {defaults[option]}; it must be {rule}")
        Optimizer.__init__(self, params, defaults)  # The shared checks take `eps` for one number.

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        if parameter.ndim < 2:
            return zero_state(group, parameter, "variance")
        *batch, rows, columns = parameter.shape
        return zero_state(group, parameter) | {
            "row_var": parameter.new_zeros((*batch, rows, 1)),
            "col_var": parameter.new_zeros((*batch, 1, columns)),
        }

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        lr, floor, least_scale = float(group["lr"]), group["eps"][0], float(group["eps"][1])
        shrink = 1 - lr * float(group["weight_decay"])
        for parameter, state, step in self._counted(group, parameters):
            least = float(braze.finfo(parameter.dtype).eps if floor is None else floor)
            share, rate = step ** group["beta2_decay"], min(lr, 1 / math.sqrt(step))
            targets = (parameter, state.get("variance"), state.get("row_var"), state.get("col_var"))
            results = adafactor(
                parameter._grad, *targets, 1 - share, share, rate, shrink, least, least * least, least_scale,
                float(group["d"]), int(group["maximize"]),
            )  # fmt: skip
            write(targets, results, "Adafactor")

    def _update_complex(self, group: Group, parameter: Tensor) -> None:
        raise RuntimeError("Adafactor does not support complex parameters")
