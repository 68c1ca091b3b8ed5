"""Running averages of a model's weights: equally weighted (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor
from braze.nn.modules.batchnorm import _BatchNorm
from braze.nn.modules.module import Module
from braze.optim.optimizer import Optimizer
from braze.optim.scheduling import LRScheduler, per_group
from braze.runtime.realize import settle

# From the average so far, the model's value and the count of values in the average.
Average = Callable[[Any, Any, Any], Any]


def get_swa_avg_fn() -> Average:
    return lambda average, current, count: average + (current - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"invalid decay {decay}; it must be in [0, 1]")
    return lambda average, current, count: decay * average + (1 - decay) * current


def _in_place_on_lists(combine: Average) -> Average:
    @no_grad()
    def update(averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
        for average, current in zip(averages, currents):
            average.copy_(combine(average, current, count))

    return update


def get_swa_multi_avg_fn() -> Average:
    return _in_place_on_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> Average:
    return _in_place_on_lists(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, in `module`, into which `update_parameters` averages the original."""

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: Average | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel takes avg_fn or multi_avg_fn, not both")
        super().__init__()
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", braze.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.module(*arguments, **options)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        averaged: list[tuple[Tensor, Tensor]] = list(zip(self.module.parameters(), model.parameters()))
        copied = list(zip(self.module.buffers(), model.buffers()))
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        if self.n_averaged == 0:
            averaged, copied = [], averaged + copied
        for own, theirs in copied:
            own.copy_(theirs)
        if averaged:
            update = self.multi_avg_fn or _in_place_on_lists(self.avg_fn or get_swa_avg_fn())
            currents = [theirs.to(own.device) for own, theirs in averaged]
            update([own for own, _ in averaged], currents, self.n_averaged.to(currents[0].device))
        self.n_averaged += 1
        # A pending average would hold the old weights, and make the next optimizer step copy them.
        settle()


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Set batch norm's running statistics to their averages over one pass through the data."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    was_training = model.training
    model.train()
    for batch in loader:
        model((batch[0] if isinstance(batch, (list, tuple)) else batch).to(device))
    for layer, momentum in momenta.items():
        layer.momentum = momentum
    model.train(was_training)


class SWALR(LRScheduler):
    """Move each group's rate to `swa_lr` over `anneal_epochs`, and hold it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: Any,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"SWALR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: anneal_epochs must be an integer of 0 or more, not {anneal_epochs}")
        for group, rate in zip(optimizer.param_groups, per_group("swa_lr", optimizer, swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs = anneal_epochs
        self._set_anneal_func(anneal_strategy)
        super().__init__(optimizer, last_epoch)

    @staticmethod
    @shared_with_torch
    def _linear_anneal(done: float) -> float:
        return done

    @staticmethod
    @shared_with_torch
    def _cosine_anneal(done: float) -> float:
        return (1 - math.cos(math.pi * done)) / 2

    def _set_anneal_func(self, anneal_strategy: str) -> None:
        self._anneal_strategy = anneal_strategy
        self.anneal_func = self._cosine_anneal if anneal_strategy == "cos" else self._linear_anneal

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "anneal_func"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._set_anneal_func(self._anneal_strategy)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "anneal_func" not in state:  # As braze 0.1 wrote it.
            self._set_anneal_func(self._anneal_strategy)

    def _remaining(self, step: int) -> float:
        """Return the share of the way to `swa_lr` that is left after this many steps."""
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return 1 - self.anneal_func(done)

    def get_lr(self) -> list[Any]:
        before, now = self._remaining(self._step_count - 2), self._remaining(self._step_count - 1)
        kept = now / before if before else 0
        return [own["swa_lr"] + (own["lr"] - own["swa_lr"]) * kept for own in self.optimizer.param_groups]
