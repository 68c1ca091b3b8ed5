"""Regions in which products run in a half type. Each composite declares how it is cast."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import braze
from braze.core.tensor.modes import modes
from braze.core.tensor.nested import map_tensors
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes

DEFAULTS = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16, "mps": dtypes.float16, "xpu": dtypes.float16}


def is_autocast_available(device_type: str) -> bool:
    """Say whether a kind of device has autocast."""
    return device_type in DEFAULTS


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Say whether autocast is on for a kind of device."""
    return device_type in modes.autocast


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """Return the dtype that autocast runs products in on a kind of device."""
    return modes.autocast.get(device_type) or DEFAULTS[device_type]


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """Return the dtype that autocast runs products in on a GPU."""
    return get_autocast_dtype("cuda")


@contextlib.contextmanager
def restored(state: dict[str, dtypes.dtype]) -> Iterator[None]:
    """Run a block under an earlier value of `modes.autocast`, which is replaced and never edited."""
    outer, modes.autocast = modes.autocast, state
    try:
        yield
    finally:
        modes.autocast = outer


class autocast:
    """`cache_enabled` changes nothing: casts fuse into the kernels that read them."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string, not {type(device_type).__name__}")
        self.device = device_type.partition(":")[0]
        if self.device not in DEFAULTS:
            raise RuntimeError(f"autocast: unsupported device_type {device_type!r}")
        self.fast_dtype = dtype or get_autocast_dtype(self.device)
        if enabled and self.device == "cuda" and not braze.cuda.is_available():
            warnings.warn("autocast is disabled, since CUDA is not available", stacklevel=2)
            enabled = False
        elif enabled and self.device == "cpu" and self.fast_dtype not in (dtypes.bfloat16, dtypes.float16):
            warnings.warn(f"autocast is disabled, since {self.fast_dtype} is not a half type", stacklevel=2)
            enabled = False
        self._enabled = enabled
        self._outer: list[dict[str, dtypes.dtype]] = []

    def __enter__(self) -> autocast:
        self._outer.append(modes.autocast)
        modes.autocast = {device: dtype for device, dtype in modes.autocast.items() if device != self.device}
        if self._enabled:
            modes.autocast[self.device] = self.fast_dtype
        return self

    def __exit__(self, *exception: object) -> None:
        modes.autocast = self._outer.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            own = copy.copy(self)  # Threads may be inside the function at once.
            own._outer = []
            with own:
                return function(*arguments, **options)

        return call


def _cast(value: Any, device_type: str, dtype: dtypes.dtype | None) -> Any:
    """Convert the tensors in a nest that autocast would convert. Libraries call it by this name."""

    def cast(tensor: Tensor) -> Any:
        eligible = tensor.dtype.is_floating_point and tensor.dtype is not dtypes.float64
        return tensor.to(dtype) if eligible and tensor.device.type == device_type else tensor

    return map_tensors(cast, value)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None
) -> Callable[..., Any]:
    """Decorate a custom Function's `forward`. With `cast_inputs`, it runs in that type with autocast off."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *arguments: Any, **options: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        with autocast(device_type, enabled=False) if casts else contextlib.nullcontext():
            ctx._autocast = modes.autocast
            if casts:
                arguments, options = _cast((arguments, options), device_type, cast_inputs)
            return fwd(ctx, *arguments, **options)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Decorate a custom Function's `backward`, to run under the autocast state that `forward` had."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with restored(ctx._autocast):
            return bwd(ctx, *gradients)

    return backward
