"""Element types and PyTorch's promotion rules."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any

import numpy as np

BOOLEAN, INTEGER, FLOATING = range(3)


class dtype:
    """An element type. There is one instance of each, so `is` compares them."""

    __module__ = "braze"
    is_complex = False

    def __init__(self, name: str, itemsize: int, category: int) -> None:
        self.name = name
        self.category = category
        self.itemsize = itemsize
        self.is_floating_point = category == FLOATING
        self.is_signed = name not in ("bool", "uint8")
        self.is_half = self.is_floating_point and self.itemsize == 2
        self.lowest: float
        self.highest: float
        if category == INTEGER:
            self.lowest, self.highest = int(np.iinfo(name).min), int(np.iinfo(name).max)
        else:
            self.lowest, self.highest = (-np.inf, np.inf) if self.is_floating_point else (False, True)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name != "bfloat16":
            return np.dtype(self.name)
        import ml_dtypes  # It can take longer to import than all of braze.

        found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return found

    def float_limits(self) -> Any:
        if self.name != "bfloat16":
            return np.finfo(self.name)
        import ml_dtypes

        return ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:
        return f"braze.{self.name}"

    def __reduce__(self) -> str:
        return self.name


bool_ = dtype("bool", 1, BOOLEAN)
uint8 = dtype("uint8", 1, INTEGER)
int8 = dtype("int8", 1, INTEGER)
int16 = dtype("int16", 2, INTEGER)
int32 = dtype("int32", 4, INTEGER)
int64 = dtype("int64", 8, INTEGER)
float16 = dtype("float16", 2, FLOATING)
bfloat16 = dtype("bfloat16", 2, FLOATING)
float32 = dtype("float32", 4, FLOATING)
float64 = dtype("float64", 8, FLOATING)

ALL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
_FROM_NUMPY = {member.numpy: member for member in ALL if member is not bfloat16}
OF_NUMBER = {bool: bool_, int: int64, float: float64}

_process_default = float32
# A call is compiled later than it was made, and must see the default of the time it was made.
replayed_default: ContextVar[dtype | None] = ContextVar("replayed_default", default=None)


def from_numpy(given: np.dtype[Any]) -> dtype | None:
    return _FROM_NUMPY.get(given) or (bfloat16 if given.name == "bfloat16" else None)


def default_float() -> dtype:
    """Return the dtype that Python floats and the factories give."""
    return replayed_default.get() or _process_default


def set_default_float(new: dtype) -> None:
    global _process_default
    _process_default = new


def promote_types(first: dtype, second: dtype) -> dtype:
    """Return the smallest type that can stand for both."""
    if first is second:
        return first
    if first.category != second.category:
        return first if first.category > second.category else second
    if first.itemsize == second.itemsize:
        return float32 if first.is_floating_point else int16
    return first if first.itemsize > second.itemsize else second


def can_cast(source: dtype, target: dtype) -> bool:
    """Say whether a result of one dtype may be written into a tensor of another."""
    return source.category <= target.category


def computed_in(stored: dtype) -> dtype:
    """Return the type that arithmetic on `stored` runs in: half types widen and round once."""
    return float32 if stored.is_half else stored
