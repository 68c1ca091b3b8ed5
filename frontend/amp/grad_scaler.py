"""Scale the loss up so that float16 gradients do not underflow, and skip the steps where they overflow."""

from __future__ import annotations

import enum
import math
import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.writes import assign
from braze.core.tensor.nested import map_tensors
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes

SAVED = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


@composite
def _unscale(grad: Value, overflowed: Value, inverse: Operand) -> tuple[Value, Value]:
    finite = ir.abs(grad) < math.inf
    return grad * inverse, overflowed | ((~finite).to(dtypes.int64).sum() > 0)


@dataclass
class _Round:
    """What has happened to one optimizer since the last `update`."""

    flags: list[Tensor]
    stepped: bool = False

    @property
    def overflowed(self) -> bool:
        return any(map(bool, self.flags))


class OptState(enum.Enum):
    READY, UNSCALED, STEPPED = range(3)


@shared_with_torch
def _refresh_per_optimizer_state() -> dict[str, Any]:
    """Return PyTorch's form of a new `_Round`. A pickled scaler names this function."""
    return {"stage": OptState.READY, "found_inf_per_device": {}}


@shared_with_torch
class GradScaler:
    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not braze.cuda.is_available():
            warnings.warn("GradScaler is disabled, since CUDA is not available", stacklevel=2)
            enabled = False
        if enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError(
                f"GradScaler: need backoff_factor {backoff_factor} < 1 < growth_factor {growth_factor}"
            )
        self._device = device
        self._enabled, self._scale, self._growth_tracker = enabled, float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._rounds: dict[int, _Round] = {}

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        # A tensor rather than a number, so that a half loss is promoted instead of overflowing.
        return map_tensors(lambda x: x * x.new_full((), self._scale, dtype=dtypes.float32), outputs)

    def unscale_(self, optimizer: Any) -> None:
        if not self._enabled:
            return
        if id(optimizer) in self._rounds:
            raise RuntimeError(
                "unscale_() or step() has already been called on this optimizer since update()"
            )
        grads = [
            p.grad.detach() for group in optimizer.param_groups for p in group["params"] if p.grad is not None
        ]
        grads = [grad._values() if grad.is_sparse else grad for grad in grads]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients: keep the parameters in float32")
        flags = {grad.device: grad for grad in grads}
        flags = {device: grad.new_zeros((), dtype=dtypes.bool_) for device, grad in flags.items()}
        for grad in grads:
            unscaled, flags[grad.device] = _unscale(grad, flags[grad.device], 1 / self._scale)
            assign(grad, unscaled, "unscale_", fresh=True)
        self._rounds[id(optimizer)] = _Round(list(flags.values()))

    def step(self, optimizer: Any, *arguments: Any, **options: Any) -> Any:
        if not self._enabled:
            return optimizer.step(*arguments, **options)
        if "closure" in options:
            raise RuntimeError("an enabled GradScaler does not support closures")
        if id(optimizer) not in self._rounds:
            self.unscale_(optimizer)
        current = self._rounds[id(optimizer)]
        if current.stepped:
            raise RuntimeError("step() has already been called on this optimizer since update()")
        current.stepped = True
        return None if current.overflowed else optimizer.step(*arguments, **options)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._rounds:
            raise AssertionError("GradScaler.update() needs a step() or unscale_() before it")
        elif any(current.overflowed for current in self._rounds.values()):
            self._scale, self._growth_tracker = float(np.float32(self._scale * self._backoff_factor)), 0
        elif self._growth_tracker + 1 < self._growth_interval:
            self._growth_tracker += 1
        else:
            self._growth_tracker = 0
            if (grown := self._scale * self._growth_factor) <= float(np.finfo(np.float32).max):
                self._scale = float(np.float32(grown))
        self._rounds.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def __getstate__(self) -> dict[str, Any]:
        """Return PyTorch's attributes, which make its scaler start from this scale and count."""
        if self._rounds:
            raise AssertionError("a GradScaler cannot be pickled between step() or unscale_() and update()")
        return {name: value for name, value in vars(self).items() if name != "_rounds"} | {
            "_init_scale": self._scale,
            "_scale": None,
            "_init_growth_tracker": self._growth_tracker,
            "_growth_tracker": None,
            "_per_optimizer_states": defaultdict(_refresh_per_optimizer_state),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # PyTorch saves no settings for a disabled scaler, and braze 0.1 saved no device.
        GradScaler.__init__(self, enabled=False)
        for name, value in state.items():
            if name in ("_init_scale", "_init_growth_tracker"):
                setattr(self, name.removeprefix("_init"), value)
            elif name != "_per_optimizer_states" and not (value is None and f"_init{name}" in state):
                setattr(self, name, value)

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, "_" + key.lstrip("_")) for key in SAVED} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled and not state_dict:
            raise RuntimeError("the state dict is empty; perhaps a disabled GradScaler saved it")
        for key in SAVED if self._enabled else ():
            setattr(self, "_" + key.lstrip("_"), state_dict[key])
