"""The names of memory formats and layouts, and of the element types that braze lacks."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.pickled_names import shared_with_torch
from braze.ir import dtypes


class _Constant:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"{self.__module__}.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class memory_format(_Constant):
    """An order for a tensor's dimensions in memory."""

    __module__ = "braze"


class layout(_Constant):
    """How a tensor's elements are kept."""

    __module__ = "braze"


class unsupported_dtype(_Constant):
    """An element type that programs may compare against, but not use."""

    __module__ = "braze"

    def refusal(self) -> NotImplementedError:
        family = "quantised" if self.name[0] == "q" else self.name
        return NotImplementedError(f"braze does not support {family} tensors (asked for {self})")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "is_complex":
            return "complex" in self.name
        raise self.refusal()


for _kind in (dtypes.dtype, memory_format, layout, unsupported_dtype):
    shared_with_torch(_kind)

contiguous_format, preserve_format = memory_format("contiguous_format"), memory_format("preserve_format")
channels_last, channels_last_3d = memory_format("channels_last"), memory_format("channels_last_3d")
strided = layout("strided")

_SPARSE = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged")
_LACKING = ("complex32", "qint8", "quint8", "qint32", "quint4x2", "quint2x4", "float4_e2m1fn_x2")
CONSTANTS: dict[str, Any] = {
    constant.name: constant
    for constant in (
        *(contiguous_format, preserve_format, channels_last, channels_last_3d, strided),
        *map(layout, _SPARSE),
        *map(unsupported_dtype, _LACKING),
    )
}
CONSTANTS.update({name: dtype for name, dtype in dtypes.BY_NAME.items() if dtype not in dtypes.ALL})
CONSTANTS.update(chalf=CONSTANTS["complex32"], cfloat=dtypes.complex64, cdouble=dtypes.complex128)


def checked_dtype(given: Any, default: dtypes.dtype) -> dtypes.dtype:
    """Return the dtype that a `dtype=` argument names. Python's own number types may stand for one."""
    if given is None:
        return default
    if type(given) is dtypes.dtype:
        return given
    if isinstance(given, unsupported_dtype):
        raise given.refusal()
    if isinstance(given, type) and given in dtypes.OF_NUMBER:
        return dtypes.OF_NUMBER[given]
    raise TypeError(f"argument 'dtype' must be a braze dtype, not {given!r}")


def dimension_order(given: Any, ndim: int) -> tuple[int, ...]:
    """Return the dimensions from outermost to innermost under a format other than `preserve_format`."""
    if not isinstance(given, memory_format):
        raise TypeError(f"argument 'memory_format' must be a memory format, not {given!r}")
    if given is contiguous_format:
        return tuple(range(ndim))
    if given is preserve_format:
        raise RuntimeError("preserve_format needs a tensor whose format it can follow")
    rank = 4 if given is channels_last else 5
    if ndim != rank:
        raise RuntimeError(f"required rank {rank} tensor to use {given.name} format, not rank {ndim}")
    return (0, *range(2, ndim), 1)
