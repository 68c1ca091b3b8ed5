"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import braze
from braze.core.recording.host_memory import dense_node
from braze.core.tensor.modes import enable_grad, no_grad
from braze.core.tensor.tensors import Tensor
from braze.optim.line_search import Point, strong_wolfe
from braze.optim.optimizer import Optimizer, ParamsT
from braze.runtime.realize import realize


def _dot(first: Tensor, second: Tensor) -> float:
    # Storing both vectors at once keeps the plans the same however long the history grows.
    product = (first * second).sum()
    realize([dense_node(tensor) for tensor in (first, second, product)])
    return float(product)


def _parts(tensor: Tensor) -> Tensor:
    return braze.view_as_real(tensor) if tensor.is_complex() else tensor


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


class LBFGS(Optimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if (isinstance(lr, Tensor) and lr.numel() != 1) or not lr >= 0:
            raise ValueError(f"LBFGS: invalid lr {lr}; it must be one number, at least 0")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS takes one parameter group, not {len(self.param_groups)}")

    @property
    def _params(self) -> list[Tensor]:
        parameters: list[Tensor] = self.param_groups[0]["params"]
        return parameters

    def _gradient(self) -> Any:
        gradients = [p.new_zeros(p.shape) if p.grad is None else p.grad.to_dense() for p in self._params]
        return braze.cat([_parts(gradient.resolve_conj()).reshape(-1) for gradient in gradients])

    def _place(self, origins: list[Tensor], direction: Tensor, distance: float) -> None:
        targets = [_parts(parameter) for parameter in self._params]
        pieces = direction.split([target.numel() for target in targets])
        for target, origin, piece in zip(targets, origins, pieces):
            target.copy_(_parts(origin).add(piece.view(target.shape), alpha=distance))

    def _direction(self, state: dict[str, Any], gradient: Tensor) -> Any:
        """Add the last move to the history, and apply the inverse Hessian that the history implies."""
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            return -gradient
        columns = state["old_dirs"], state["old_stps"], state["ro"]
        change, move = gradient - state["prev_flat_grad"], state["d"] * float(state["t"])
        if (curvature := _dot(change, move)) > 1e-10:
            for column, item in zip(columns, (change, move, change.new_tensor(1 / curvature))):
                column.append(item)
                del column[: -self.param_groups[0]["history_size"]]
            state["H_diag"] = change.new_tensor(curvature / _dot(change, change))
        direction, weights = -gradient, []
        for change, move, inverse in reversed(list(zip(*columns))):
            weights.append(_dot(move, direction) * float(inverse))
            direction = direction.add(change, alpha=-weights[-1])
        kept = state.setdefault("al", [None] * self.param_groups[0]["history_size"])
        kept[: len(weights)] = map(gradient.new_tensor, reversed(weights))
        direction = direction * float(state["H_diag"])
        for change, move, inverse in zip(*columns):
            direction = direction.add(move, alpha=weights.pop() - _dot(change, direction) * float(inverse))
        return direction

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        with no_grad():
            return self._descend(closure)

    def _descend(self, closure: Callable[[], Any]) -> Any:
        group, state = self.param_groups[0], self.state[self._params[0]]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}"
            )
        last_count = state.setdefault("func_evals", 0) + group["max_eval"]
        state.setdefault("n_iter", 0)

        def evaluate() -> tuple[Any, float, Tensor]:
            with enable_grad():
                result = closure()
            state["func_evals"] += 1
            gradient = self._gradient()
            return result, float(result.detach() if isinstance(result, Tensor) else result), gradient

        def probe(distance: float) -> Point:
            self._place(origins, direction, distance)
            _, loss, gradient = evaluate()
            return Point(distance, loss, _dot(gradient, direction), gradient)

        first_result, loss, gradient = evaluate()
        tolerance = group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction, distance = self._direction(state, gradient), float(group["lr"])
            if state["n_iter"] == 1:
                distance *= min(1.0, 1 / float(gradient.abs().sum()))
            state.update(d=direction, t=distance, prev_flat_grad=gradient, prev_loss=loss)
            if (slope := _dot(gradient, direction)) > -tolerance:
                break
            reach = _largest(direction)
            if group["line_search_fn"] is None:
                self._place(self._params, direction, distance)
                if remaining:
                    _, loss, gradient = evaluate()
            else:
                origins = [parameter.clone() for parameter in self._params]
                here, budget = Point(0.0, loss, slope, gradient), last_count - state["func_evals"]
                state["t"], loss, _, gradient = strong_wolfe(probe, here, distance, reach, budget)
                self._place(origins, direction, state["t"])
            stalled = abs(state["t"]) * reach <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if stalled or state["func_evals"] >= last_count:
                break
        return first_result
