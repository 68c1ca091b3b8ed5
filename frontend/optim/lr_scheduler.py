"""Learning rate schedules.

Most scale the current rate rather than the first, so that several can be chained on one optimizer.
"""

from __future__ import annotations

import functools
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from braze.core.tensor.pickled_names import shared_with_torch
from braze.optim.optimizer import Optimizer
from braze.optim.scheduling import ChainedScheduler as ChainedScheduler
from braze.optim.scheduling import LRScheduler as LRScheduler
from braze.optim.scheduling import ReduceLROnPlateau as ReduceLROnPlateau
from braze.optim.scheduling import SequentialLR as SequentialLR
from braze.optim.scheduling import per_group

_LRScheduler = LRScheduler
Factor = Callable[[int], float]
Rates = float | Sequence[float]


class _Scaling(LRScheduler):
    """A schedule given by the factor of one step, and by the product of all factors so far."""

    # Whether resuming at `last_epoch` applies the next epoch's factor. PyTorch's schedules differ in this.
    _scales_on_resume = False

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _total(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        resuming = self._is_initial and self.last_epoch
        factor = 1 if resuming and not self._scales_on_resume else self._factor(self.last_epoch)
        return [rate * factor for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [base * self._total(self.last_epoch) for base in self.base_lrs]


def _state_of(function: Any) -> dict[str, Any] | None:
    """Return the attributes of a callable object. A plain function has no state to save."""
    plain = isinstance(function, types.FunctionType) or not hasattr(function, "__dict__")
    return None if plain else dict(vars(function))


class LambdaLR(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = per_group("lr_lambda", optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": [_state_of(factor) for factor in self.lr_lambdas]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for factor, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            if attributes:
                vars(factor).update(attributes)


class MultiplicativeLR(LambdaLR):
    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas)]


class StepLR(_Scaling):
    _scales_on_resume = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1

    def _total(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    _scales_on_resume = True

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch] if epoch in self.milestones else 1

    def _total(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)


class ExponentialLR(_Scaling):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch else 1

    def _total(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_Scaling):
    _scales_on_resume = True

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be in [0, 1], not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch == 0 else 1 / self.factor if epoch == self.total_iters else 1

    def _total(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaling):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"LinearLR: start_factor must be in (0, 1] and end_factor in [0, 1], not {start_factor} "
                f"and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if epoch == 0 or epoch > self.total_iters:
            return 1 if epoch else self.start_factor
        rise = self.end_factor - self.start_factor
        return 1 + rise / (self.total_iters * self.start_factor + (epoch - 1) * rise)

    def _total(self, epoch: int) -> float:
        rise = self.end_factor - self.start_factor
        return self.start_factor + rise * min(epoch, self.total_iters) / self.total_iters


class PolynomialLR(_Scaling):
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self._total(epoch) / self._total(epoch - 1) if 0 < epoch <= self.total_iters else 1

    def _total(self, epoch: int) -> float:
        return math.pow(1 - min(epoch, self.total_iters) / self.total_iters, self.power)


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._rates()
        if self._step_count == 1 and self.last_epoch > 0:
            return self._get_closed_form_lr()
        now, before = (_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch, self.last_epoch - 1))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            # No factor leads up from the bottom of the curve.
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [now / before * (rate - self.eta_min) + self.eta_min for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not (isinstance(T_0, int) and isinstance(T_mult, int) and T_0 > 0 and T_mult > 0):
            raise ValueError(f"T_0 and T_mult must be positive integers, not {T_0} and {T_mult}")
        self.T_0, self.T_i, self.T_mult, self.eta_min, self.T_cur = T_0, T_0, T_mult, eta_min, last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is None and self.last_epoch < 0:
            epoch = 0  # SequentialLR rewinds `last_epoch` alone, so `T_cur` cannot be trusted.
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        elif epoch < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: the epoch must not be negative, got {epoch}")
        else:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._follow(self.get_lr)

    def _move_to(self, epoch: int | None) -> None:
        self.step(epoch)


class _Cycling(LRScheduler):
    """A schedule that may also move the momentum, which for Adam is the first beta."""

    cycle_momentum: bool

    def _find_momentum(self, optimizer: Optimizer) -> None:
        if self.cycle_momentum:
            if "betas" not in optimizer.defaults and "momentum" not in optimizer.defaults:
                raise ValueError("cycle_momentum needs an optimizer with momentum or betas")
            self.use_beta1 = "betas" in optimizer.defaults

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The files of braze 0.1 lack this. An optimizer that holds its scheduler is still empty here.
        if "use_beta1" not in state and hasattr(self.optimizer, "defaults"):
            self._find_momentum(self.optimizer)


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


class OneCycleLR(_Cycling):
    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Rates,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Rates = 0.85,
        max_momentum: Rates = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(
                f"OneCycleLR needs positive total_steps, or epochs and steps_per_epoch; got {counts}"
            )
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                f"OneCycleLR: invalid pct_start {pct_start} or anneal_strategy {anneal_strategy!r}"
            )
        self.total_steps = total = math.prod(counts)
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        self._find_momentum(optimizer)
        stops = [(0.0, "initial_lr", "max_momentum"), (pct_start * total - 1, "max_lr", "base_momentum")]
        if three_phase:
            stops += [(2 * pct_start * total - 2, "initial_lr", "max_momentum")]
        stops += [(total - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in zip(stops, stops[1:])
        ]
        columns = (
            per_group("max_lr", optimizer, max_lr),
            per_group("base_momentum", optimizer, base_momentum),
            per_group("max_momentum", optimizer, max_momentum),
        )
        for group, peak, least, most in zip(optimizer.param_groups, *columns) if last_epoch == -1 else ():
            group.update(
                initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor
            )
            if cycle_momentum:
                group.update(max_momentum=most, base_momentum=least)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: tried to step {self.last_epoch} times, of {self.total_steps} in all"
            )
        begun, phases = 0.0, list(self._schedule_phases)
        while len(phases) > 1 and self.last_epoch > phases[0]["end_step"]:
            begun = phases.pop(0)["end_step"]
        phase, anneal = phases[0], _cosine if self._anneal_func_type == "cos" else _linear
        progress = (self.last_epoch - begun) / (phase["end_step"] - begun)
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            _set_momentum(
                group, anneal(group[phase["start_momentum"]], group[phase["end_momentum"]], progress)
            )
        return [anneal(group[phase["start_lr"]], group[phase["end_lr"]], progress) for group in groups]


class CyclicLR(_Cycling):
    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Rates,
        max_lr: Rates,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Rates = 0.8,
        max_momentum: Rates = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: unknown mode {mode!r}")
        bases = per_group("base_lr", optimizer, base_lr)
        for group, base in zip(optimizer.param_groups, bases):
            if last_epoch == -1:
                group.setdefault("initial_lr", base)
        self.max_lrs = per_group("max_lr", optimizer, max_lr)
        if cycle_momentum:
            self.base_momentums = per_group("base_momentum", optimizer, base_momentum)
            self.max_momentums = per_group("max_momentum", optimizer, max_momentum)
            for group, most, least in zip(optimizer.param_groups, self.max_momentums, self.base_momentums):
                if last_epoch == -1:
                    group.update(max_momentum=most, base_momentum=least)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        self._scale_fn_custom, self.scale_mode = scale_fn, scale_mode
        self._find_momentum(optimizer)
        self._init_scale_fn()
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases  # `initial_lr` may be another scheduler's.

    @staticmethod
    @shared_with_torch
    def _triangular_scale_fn(cycle: float) -> float:
        return 1.0

    @staticmethod
    @shared_with_torch
    def _triangular2_scale_fn(cycle: float) -> float:
        return math.pow(0.5, cycle - 1)

    @staticmethod
    @shared_with_torch
    def _exp_range_scale_fn(gamma: float, epoch: float) -> float:
        return math.pow(gamma, epoch)

    def _init_scale_fn(self) -> None:
        if self._scale_fn_custom is not None:
            return
        if self.mode == "exp_range":
            self._scale_fn_ref: Any = functools.partial(self._exp_range_scale_fn, self.gamma)
        else:
            self._scale_fn_ref = getattr(self, f"_{self.mode}_scale_fn")
        self.scale_mode = "iterations" if self.mode == "exp_range" else "cycle"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_scale_fn_ref" not in state:
            self._init_scale_fn()

    def scale_fn(self, x: float) -> Any:
        return (self._scale_fn_ref if self._scale_fn_custom is None else self._scale_fn_custom)(x)

    def get_lr(self) -> list[Any]:
        cycle, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycle) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, most, least in zip(
                self.optimizer.param_groups, self.max_momentums, self.base_momentums
            ):
                _set_momentum(group, _linear(most, least, height))
        return [_linear(base, peak, height) for base, peak in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"_scale_fn_custom": _state_of(self._scale_fn_custom)}
        state.pop("_scale_fn_ref", None)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        if attributes := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(attributes)
        self._init_scale_fn()
