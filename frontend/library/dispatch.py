"""What a call of an operator goes through: autocast, then autograd, then the kernel for its device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import braze
from braze.core.tensor.modes import modes, no_grad
from braze.core.tensor.tensors import Tensor
from braze.library.gradients import function_for, through_function
from braze.library.schemas import Schema

IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"


class _Running(threading.local):
    # The kernels above the devices' that are running. One calls its operator again to reach the next.
    above: frozenset[tuple[Definition, str]] = frozenset()


_running = _Running()


def fallthrough_kernel() -> None:
    """Register this for a dispatch key to go on to the next."""
    raise NotImplementedError("fallthrough_kernel() should never be called")


def dispatch_key(device_type: str) -> str:
    if device_type == "default":
        return EXPLICIT
    is_device = device_type.islower()
    return {"meta": "Meta"}.get(device_type, device_type.upper() if is_device else device_type)


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from tensors_in(value)
        elif isinstance(value, Tensor):
            yield value


def _cast(value: Any, device_type: str, dtype: Any) -> Any:
    if isinstance(value, list):
        return [_cast(item, device_type, dtype) for item in value]
    eligible = isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not braze.float64
    return value.to(dtype) if eligible and value.device.type == device_type else value


class Definition:
    """An operator's kernels, by dispatch key, and its rules. An `opaque` one's kernels record no history."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.opaque = schema, False
        self.kernels: dict[str, Callable[..., Any]] = {}
        self.disabled: set[str] = set()
        self.autocasts: dict[str, Any] = {}
        # "backward", "setup_context" and "vmap".
        self.rules: dict[str, Any] = {}
        self.function = function_for(self)

    def __call__(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        arguments, options = self.schema.bind(arguments, options)
        device = self._device_type(arguments, options)
        key = dispatch_key(device)
        if device in modes.autocast:
            if (dtype := self.autocasts.get(device)) is not None:
                with braze.autocast(device, enabled=False):
                    return self(tuple(_cast(item, device, dtype) for item in arguments), options)
            if above := self._above(f"Autocast{key}"):
                return self._run_above(above, arguments, options)
        if above := self._above(f"Autograd{key}", "Autograd"):
            return self._run_above(above, arguments, options)
        if modes.levels and "vmap" in self.rules:
            return through_function(self, arguments, options)
        if (self.opaque or "backward" in self.rules) and (
            modes.levels or (modes.grad_enabled and any(x.requires_grad for x in tensors_in(arguments)))
        ):
            return through_function(self, arguments, options)
        return self.run_kernel(arguments, options)

    def _device_type(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
        values = (*arguments, *options.values())
        found = {x.device.type for x in tensors_in(values)} or {
            x.type for x in values if isinstance(x, braze.device)
        }
        return "meta" if "meta" in found else min(found - {"cpu"}, default="cpu")

    def _registered(self, *keys: str) -> str | None:
        usable = (key for key in keys if key not in self.disabled)
        return next((key for key in usable if self.kernels.get(key) not in (None, fallthrough_kernel)), None)

    def _above(self, *keys: str) -> str | None:
        key = self._registered(*keys)
        return None if (self, key) in _running.above else key

    def _run_above(self, key: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        outer = _running.above
        _running.above = outer | {(self, key)}
        try:
            return self.kernels[key](*arguments, **options)
        finally:
            _running.above = outer

    def run_kernel(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, own = self.schema.name, dispatch_key(self._device_type(arguments, options))
        if self.opaque and own == "Meta" and own not in self.kernels:
            if self.schema.returns:
                raise RuntimeError(f"There was no fake impl registered for {name}: use register_fake")
            return None
        if (key := self._registered(own, f"{EXPLICIT}NonFunctional", EXPLICIT, IMPLICIT)) is None:
            raise NotImplementedError(
                f"Could not run '{name}' with arguments from the '{own}' backend. "
                f"It has kernels only for {sorted(self.kernels)}"
            )
        if not self.opaque:
            return self.schema.checked_result(self.kernels[key](*arguments, **options))
        with no_grad():
            result = self.schema.checked_result(self.kernels[key](*arguments, **options))
        # A kernel may write through NumPy or a pointer, which the tape does not see.
        values = dict(zip((argument.name for argument in self.schema.arguments), arguments), **options)
        written = [values[argument.name] for argument in self.schema.arguments if argument.is_write]
        braze.autograd.graph.increment_version(tensors_in(written))
        taken = {id(x._cell) for x in tensors_in(values.values())}
        for tensor in tensors_in([result]):
            if id(tensor._cell) in taken:
                raise RuntimeError(
                    f"{name}: The output of this custom operator (1) must not also be an input to this "
                    "custom operator and (2) may not alias any inputs or other returns. Return a clone()"
                )
            taken.add(id(tensor._cell))
        return result
