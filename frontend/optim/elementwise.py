"""What the built-in optimizers share. Each updates a parameter and its state with one composite.

Hyperparameters enter as run-time numbers, so schedules compile nothing. Terms like `1 - beta` are worked
out in Python, where they keep double precision. Switches are passed as ints, which dispatch fastest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import ref

import braze
from braze.core.recording.writes import assign
from braze.core.tensor.modes import enable_grad, modes
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.optim import step_counts
from braze.optim.optimizer import Group, Optimizer, ParamsT
from braze.runtime.failures import was_undone

State = dict[str, Any]
NON_NEGATIVE = (
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "alpha",
    "lr_decay",
    "momentum_decay",
    "initial_accumulator_value",
)


class ElementwiseOptimizer(Optimizer):
    """`foreach`, `fused` and `capturable` choose among PyTorch's implementations; braze has just one."""

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        name = type(self).__name__
        for option in (defaults.get("lr"), *defaults.get("betas", ())):
            if isinstance(option, Tensor) and option.numel() != 1:
                raise ValueError(f"{name}: a tensor lr or beta must be 1-element, not {list(option.shape)}")
        for option in NON_NEGATIVE:
            if not defaults.get(option, 0) >= 0:
                raise ValueError(f"{name}: invalid {option} {defaults[option]}; it must not be negative")
        if not all(0 <= beta < 1 for beta in defaults.get("betas", ())):
            raise ValueError(f"{name}: invalid betas {defaults['betas']}; each must be in [0, 1)")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            # Older checkpoints lack the newer options.
            group.update({name: value for name, value in self.defaults.items() if name not in group})
            for parameter in group["params"]:
                entry = self.state.get(parameter, {})
                if not isinstance(entry.get("step", parameter), Tensor):
                    entry["step"] = step_counts.new_count(entry["step"], group, parameter)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        outer_mode, modes.grad_enabled = modes.grad_enabled, bool(self.defaults.get("differentiable"))
        try:
            if modes.grad_enabled:
                self._update_differentiably()
            else:
                self._update_all()
        finally:
            modes.grad_enabled = outer_mode
        return loss

    def _update_all(self) -> None:
        for group in self.param_groups:
            plain = []
            for parameter in group["params"]:
                if (grad := parameter._grad) is None:
                    continue
                if grad.is_sparse:
                    self._update_sparse(group, [parameter])
                elif grad._layout.dtype.is_complex:
                    self._update_complex(group, parameter)
                else:
                    plain.append(parameter)
            self._update(group, plain)

    def _update_differentiably(self) -> None:
        for group in self.param_groups:
            for name in group.keys() - {"params"}:
                options = group[name] if isinstance(group[name], (tuple, list)) else [group[name]]
                if any(isinstance(x, Tensor) and x.requires_grad for x in options):
                    raise NotImplementedError(
                        f"{type(self).__name__}: the gradient by {name} is not supported"
                    )
        # The tape keeps copies, since each update overwrites what it has read.
        with braze.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            self._update_all()

    def _update_complex(self, group: Group, parameter: Tensor) -> None:
        """Step the real and imaginary parts as elements of their own. The state stays complex."""
        assert parameter._grad is not None
        parts, state = braze.view_as_real(parameter), self.state.get(parameter, {})
        parts._grad = braze.view_as_real(parameter._grad.resolve_conj())
        self.state[parts] = {
            name: braze.view_as_real(x) if isinstance(x, Tensor) and x.is_complex() else x
            for name, x in state.items()
        }
        try:
            self._update(group, [parts])
        finally:
            made = self.state.pop(parts)
        for name, value in as_complex(made, parts).items():
            if not isinstance(state.get(name), Tensor):
                self.state[parameter][name] = value

    def _forget_failed_step(self) -> None:
        for parameter, state in list(self.state.items()):
            if any(map(_failed, state.values())):
                # The first step made this state, so there is no older value to fall back to.
                del self.state[parameter]
            elif "step" in state and was_undone(parameter._cell.node):
                step_counts.add(state["step"], -1)

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        """Update those of a group's parameters that have gradients."""
        raise NotImplementedError

    def _update_sparse(self, group: Group, parameters: list[Tensor]) -> None:
        raise RuntimeError(
            f"{type(self).__name__} does not support sparse gradients; SparseAdam, Adagrad and SGD do"
        )

    def _new_state(self, group: Group, parameter: Tensor) -> State:
        """Return what the optimizer keeps for a parameter before its first step."""
        raise NotImplementedError

    def _counted(self, group: Group, parameters: list[Tensor]) -> Iterator[tuple[Tensor, State, float]]:
        """Count a step for each parameter, and yield it with its state and the new count."""
        before: Any = self
        after, count, states = None, 0.0, self.state
        for parameter in parameters:
            state = states[parameter]
            if not state:
                state.update(self._new_state(group, parameter))
            try:
                cell = (step := state["step"])._cell
            except AttributeError:  # A program has put a plain number there.
                step = state["step"] = step_counts.new_count(step, group, parameter)
                cell = step._cell
            if cell.node is before:
                cell.node = after
                step._counter.version += 1
            else:
                node, count = cell.node, step_counts.add(step, 1)
                before, after = node if type(cell.node) is step_counts.Count else self, cell.node
            version = parameter._counter.version
            try:
                yield parameter, state, count
            except GeneratorExit:  # Recording the update has raised an earlier call's error.
                if parameter._counter.version == version:
                    step_counts.add(step, -1)
                raise


def _failed(value: Any) -> bool:
    node = value._cell.node if isinstance(value, Tensor) else None
    return node is not None and node.signature.error is not None


def zero_state(group: Group, parameter: Tensor, *names: str) -> State:
    """Return a count of no steps, and zeros under each name."""
    zeros = {name: braze.zeros_like(parameter) for name in names}
    return {"step": step_counts.new_count(0, group, parameter), **zeros}


def as_complex(state: State, parts: Tensor) -> State:
    """Return the state of a complex parameter, given that of its real and imaginary parts."""
    return {
        name: braze.view_as_complex(x) if isinstance(x, Tensor) and x.shape == parts.shape else x
        for name, x in state.items()
    }


def scalar_state(parameter: Tensor, value: float) -> Any:
    """Return a number that an update keeps for a parameter, in at least single precision."""
    return parameter.new_full((), value, dtype=dtypes.computed_in(parameter.dtype))


def write(targets: Sequence[Tensor | None], results: Sequence[Tensor], name: str) -> None:
    """Write fresh results. A step is mostly writes, so the usual one, with no history, skips `assign`."""
    position, plain = 0, not modes.grad_enabled
    for target in targets:
        if target is not None:
            result, cell, layout = results[position], target._cell, target._layout
            if plain and result._layout is layout and not layout.steps and (old := cell.node) is not None:
                new = result._cell.node
                new.previous, cell.node = ref(old), new
                target._counter.version += 1
            else:
                assign(target, result, name, True)
        position += 1  # noqa: SIM113 `zip` and `enumerate` cost as much as a write.


def penalty_and_sign(group: Group) -> tuple[float | None, int]:
    return float(group["weight_decay"]) or None, int(group["maximize"])


def descent(grad: Value, parameter: Value, weight_decay: Operand | None, maximize: int) -> Value:
    """Return the gradient to descend along, with the L2 penalty's."""
    grad = -grad.widened() if maximize else grad.widened()
    return grad if weight_decay is None else grad + parameter.widened() * weight_decay


def stored(parameter: Value, *values: Value | None) -> tuple[Value | None, ...]:
    return tuple(None if value is None else value.to(parameter.dtype) for value in values)
