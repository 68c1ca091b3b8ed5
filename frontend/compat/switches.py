"""Settings that PyTorch programs make in passing. `torch.backends` holds the flags defined here."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from braze.compat.spellings import extend
from braze.runtime import realize, settings

PRECISIONS = ("highest", "high", "medium")
_precision = "highest"
_warn_only = False


def set_float32_matmul_precision(precision: str) -> None:
    """Below "highest", allow tf32 on a GPU and Winograd's form on the CPU."""
    global _precision
    if precision not in PRECISIONS:
        raise ValueError(f"set_float32_matmul_precision: expected one of {PRECISIONS}, not {precision!r}")
    _precision = precision
    if settings.allow_tf32 != (precision != "highest"):
        realize.settle()  # The calls made so far keep the precision that they were made under.
        settings.allow_tf32 = precision != "highest"
        realize.forget_plans()


def get_float32_matmul_precision() -> str:
    """Return "highest", "high" or "medium"."""
    return _precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make results independent of where values are read, and of the order of a GPU's colliding writes."""
    global _warn_only
    _warn_only = warn_only
    if settings.deterministic != mode:
        realize.settle()
        settings.deterministic = mode
        realize.forget_plans()


def are_deterministic_algorithms_enabled() -> bool:
    """Say whether `use_deterministic_algorithms` is on."""
    return settings.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Return the last `warn_only`. Every operation has a deterministic form, so none ever warns."""
    return _warn_only


class Flags(ModuleType):
    """The switches of a library that braze does not call. They keep their values, and change nothing."""

    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(f"braze.backends.{name}")
        vars(self).update({"is_available": lambda: False, "is_built": lambda: False, **members})
        self.__spec__ = ModuleSpec(self.__name__, None)
        sys.modules[self.__name__] = self
        extend(self.__name__)

    @contextlib.contextmanager
    def flags(self, **values: Any) -> Iterator[None]:
        before = {name: getattr(self, name, None) for name in values}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


class _Precision:
    """The newer spelling of `allow_tf32`."""

    allow_tf32: bool

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("none", "ieee", "tf32"):
            raise RuntimeError(f"fp32_precision must be 'none', 'ieee' or 'tf32', not {precision!r}")
        self.allow_tf32 = precision == "tf32"


class ConvolutionFlags(Flags, _Precision):
    """Of cuDNN's switches, these apply to braze's own kernels on a GPU."""

    @property
    def allow_tf32(self) -> bool:
        return settings.tf32_convolutions

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        if settings.tf32_convolutions != bool(allowed):
            if "braze.runtime.triton_plans" in sys.modules:
                realize.settle()
                realize.forget_plans()
            settings.tf32_convolutions = bool(allowed)

    @property
    def conv(self) -> ConvolutionFlags:
        return self

    @property
    def benchmark(self) -> bool:
        return settings.tunes_at_once

    @benchmark.setter
    def benchmark(self, wanted: bool) -> None:
        settings.tunes_at_once = wanted


class MatmulFlags(_Precision):
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True

    @property
    def allow_tf32(self) -> bool:
        return settings.allow_tf32

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        set_float32_matmul_precision("high" if allowed else "highest")


_attention: dict[str, Callable[..., Any]] = {}
for _kernel in ("flash", "mem_efficient", "math", "cudnn"):
    _attention |= {f"enable_{_kernel}_sdp": lambda enabled: None, f"{_kernel}_sdp_enabled": lambda: True}
_attention["sdp_kernel"] = lambda *allowed, **more: contextlib.nullcontext()
BACKEND_FLAGS = {
    "cuda": Flags("cuda", matmul=MatmulFlags(), is_built=lambda: True, **_attention),
    "cudnn": ConvolutionFlags("cudnn", enabled=True, deterministic=False, version=lambda: None),
    **{name: Flags(name, enabled=True) for name in ("mkl", "mkldnn", "mps", "openmp")},
}


def __getattr__(name: str) -> Any:
    if name != "compile":  # The pickles of braze 0.1 look for it here.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from braze.compiler import compile

    return compile
