"""Element types and PyTorch's promotion rules."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any

import numpy as np

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)


class dtype:
    """An element type. There is one instance of each, so `is` compares them."""

    __module__ = "braze"

    def __init__(self, name: str, itemsize: int, category: int) -> None:
        self.name = name
        self.category = category
        self.itemsize = itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        self.is_inexact = category >= FLOATING  # Only such types have gradients.
        self.is_signed = not name.startswith(("bool", "uint", "float8_e8m0"))
        self.in_numpy = not name.startswith(("bfloat", "float8"))
        self.is_half = self.is_floating_point and self.itemsize == 2
        self.lowest: float
        self.highest: float
        if category == INTEGER:
            self.lowest, self.highest = int(np.iinfo(name).min), int(np.iinfo(name).max)
        else:
            self.lowest, self.highest = (-np.inf, np.inf) if self.is_inexact else (False, True)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.in_numpy:
            return np.dtype(self.name)
        import ml_dtypes  # It can take longer to import than all of braze.

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return found

    def float_limits(self) -> Any:
        if self.in_numpy:
            return np.finfo(self.name)
        import ml_dtypes

        return ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]

    def to_real(self) -> dtype:
        """Return the type of a complex type's parts, or else this type."""
        return _PARTS.get(self, self)

    def to_complex(self) -> dtype:
        """Return the complex type whose parts hold this floating type."""
        if self is float16 or not self.is_inexact:
            kind = "complex32 tensors" if self is float16 else f"a complex type for {self}"
            raise NotImplementedError(f"braze does not support {kind}")
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"{self.__module__}.{self.name}"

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

complex64 = dtype("complex64", 8, COMPLEX)
complex128 = dtype("complex128", 16, COMPLEX)
uint16 = dtype("uint16", 2, INTEGER)
uint32 = dtype("uint32", 4, INTEGER)
uint64 = dtype("uint64", 8, INTEGER)
FLOAT8 = tuple(
    dtype(f"float8_{name}", 1, FLOATING) for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)

# The types that kernels know. The passes write the others in terms of these.
ALL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
_PARTS = {complex64: float32, complex128: float64}
# The integers whose bits stand for each of the types that serve for storage.
CARRIERS = {uint16: int16, uint32: int32, uint64: int64, **dict.fromkeys(FLOAT8, uint8)}
BY_NAME = {member.name: member for member in (*ALL, *_PARTS, *CARRIERS)}
_FROM_NUMPY = {member.numpy: member for member in BY_NAME.values() if member.in_numpy}
_WIDER = {uint16: int32, uint32: int64, **dict.fromkeys((float16, bfloat16, *FLOAT8), float32)}
OF_NUMBER = {bool: bool_, int: int64, float: float64, complex: complex128}

_process_default = float32
# A call is compiled later than it was made, and must see the default of the time it was made.
replayed_default: ContextVar[dtype | None] = ContextVar("replayed_default", default=None)


def from_numpy(given: np.dtype[Any]) -> dtype | None:
    return _FROM_NUMPY.get(given) or BY_NAME.get(given.name)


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
    meets_float = any(x.is_floating_point for x in (first, second))
    if any(x in FLOAT8 or (x in CARRIERS and not meets_float) for x in (first, second)):
        raise RuntimeError(f"Promotion of {first} and {second} is not supported; convert one of them")
    if first.is_complex or second.is_complex:
        return complex128 if float64 in (first.to_real(), second.to_real()) else complex64
    if first.category != second.category:
        return first if first.category > second.category else second
    if first.itemsize == second.itemsize:
        return float32 if first.is_floating_point else int16
    return first if first.itemsize > second.itemsize else second


def can_cast(source: dtype, target: dtype) -> bool:
    """Say whether a result of one dtype may be written into a tensor of another."""
    return source.category <= target.category


def computed_in(stored: dtype) -> dtype:
    """Return the type that arithmetic on `stored` runs in: narrow types widen and round once."""
    return _WIDER.get(stored, stored)
