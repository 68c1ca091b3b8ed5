"""The limits and defaults of dtypes, and the legacy constructors such as `FloatTensor`."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from braze import ir
from braze.core.recording.applying import edge_of
from braze.core.recording.composite import forget_shortcuts
from braze.core.recording.overriding import new_leaf
from braze.core.recording.registry import also_named, attach, export, method, publish
from braze.core.tensor import constants
from braze.core.tensor.devices import DeviceLike
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor, alias
from braze.ir import dtypes
from braze.ir.primitives.sources import parameter
from braze.ops.conversion import LEGACY_NAMES
from braze.ops.creation import empty
from braze.ops.factory_arguments import plain_number, set_default_device
from braze.ops.from_data import as_tensor, tensor
from braze.storage import TypedStorage, UntypedStorage


class _Limits:
    def __repr__(self: Any) -> str:
        values = [(field.name, getattr(self, field.name)) for field in dataclasses.fields(self)]
        listed = ", ".join(f"{name}={value:{'g' * isinstance(value, float)}}" for name, value in values)
        return f"{type(self).__name__}({listed})"


@dataclasses.dataclass(init=False, repr=False)
class finfo(_Limits):
    """The limits of a floating type."""

    resolution: float
    min: float
    max: float
    eps: float
    smallest_normal: float
    tiny: float
    dtype: str

    def __init__(self, type: Any = None) -> None:
        type = constants.checked_dtype(type, dtypes.default_float()).to_real()
        if not type.is_floating_point:
            raise TypeError(f"finfo() requires a floating point type, not {type}; use iinfo()")
        limits = type.float_limits()
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.tiny)
        digits = int(limits.nmant * math.log10(2))
        self.resolution, self.bits, self.dtype = 10.0**-digits, 8 * type.itemsize, type.name


@dataclasses.dataclass(init=False, repr=False)
class iinfo(_Limits):
    """The limits of an integer type."""

    min: int
    max: int
    dtype: str

    def __init__(self, type: Any) -> None:
        type = constants.checked_dtype(type, dtypes.bool_)
        if type.category != dtypes.INTEGER:
            raise TypeError(f"iinfo() requires an integer type, not {type}; use finfo()")
        self.min, self.max, self.bits, self.dtype = type.lowest, type.highest, 8 * type.itemsize, type.name


@publish(method=False)
def set_default_dtype(d: dtypes.dtype) -> None:
    """Set the dtype that Python floats and the factories give."""
    if not isinstance(d, dtypes.dtype) or not d.is_floating_point:
        raise TypeError(f"only floating-point types are supported as the default type, not {d}")
    dtypes.set_default_float(d)
    forget_shortcuts()


@publish(method=False)
@also_named(tensor="tensor1", other="tensor2")
def result_type(tensor1: Any, tensor2: Any) -> dtypes.dtype:
    """Return the dtype that arithmetic on two operands gives."""
    pair = (tensor1, tensor2)
    return ir.result_type(
        *(
            parameter(x.shape, x.dtype) if isinstance(x, Tensor) else plain_number(x, "result_type")
            for x in pair
        )
    )


def _construct(arguments: tuple[Any, ...], dtype: dtypes.dtype, device: DeviceLike) -> Any:
    """Integers are sizes here, and anything else is data."""
    if all(isinstance(x, (int, np.integer, Size)) for x in arguments):
        return empty(*arguments or (0,), dtype=dtype, device=device)
    data = arguments[0]
    if len(arguments) > 1 or isinstance(data, float):
        raise TypeError("a tensor type takes integer sizes, or one sequence of data")
    if isinstance(data, TypedStorage):
        return empty(0, dtype=dtype, device=device).set_(data)
    if isinstance(data, np.ndarray) and data.dtype == dtype.numpy:
        return as_tensor(data, device=device)
    if isinstance(data, Tensor) and data.dtype is not dtype:
        raise TypeError(f"expected a tensor of {dtype}, not of {data.dtype}")
    return data[...] if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@method
def as_subclass(self: Tensor, cls: type[Tensor]) -> Any:
    """View the tensor as another class, keeping its history."""
    source = Tensor.__getitem__(self, ...)
    result = alias(source, cls)
    result._edge, result._base, result._base_edge = edge_of(source), source._base, source._base_edge
    return result


def _new(cls: type[Tensor], *arguments: Any, device: DeviceLike = None) -> Any:
    if len(arguments) == 1 and isinstance(arguments[0], Tensor):
        return as_subclass(arguments[0], cls)
    return alias(_construct(arguments, dtypes.default_float(), device), cls)


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Any:
    return new_leaf(data, cls, require_grad)


attach(__new__=staticmethod(_new), _make_subclass=staticmethod(_make_subclass))


@method
def new(self: Tensor, *arguments: Any, device: DeviceLike = None) -> Tensor:
    """Make a tensor of this dtype and device from sizes or from data."""
    return _construct(arguments, self.dtype, device or self.device)


class LegacyType(type):
    """A dtype on a kind of device. Calling it makes a plain tensor, which `isinstance` then accepts."""

    dtype: dtypes.dtype
    device_type: str

    def __call__(cls, *arguments: Any, device: DeviceLike = None) -> Any:
        return _construct(arguments, cls.dtype, device or cls.device_type)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Tensor) and x.dtype is cls.dtype and x.device.type == cls.device_type


LEGACY_TYPES = {
    f"{place}{name}Tensor": LegacyType(
        f"{name}Tensor", (), {"dtype": dtype, "device_type": device, "__module__": "braze"}
    )
    for dtype, name in LEGACY_NAMES.items()
    if not dtype.is_complex
    for place, device in (("", "cpu"), ("cuda.", "cuda"))
}


@publish("type", function=False)
def type_(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Return the name of the tensor's type or, given a type, convert to that."""
    if dtype is None:
        name = LEGACY_NAMES.get(self.dtype) or self.dtype.name.capitalize().replace("Uint", "UInt")
        return f"{Tensor.__module__}.{'cuda.' * self.is_cuda}{name}Tensor"
    if isinstance(dtype, str):
        if dtype.partition(".")[2] not in LEGACY_TYPES:
            raise ValueError(f"invalid type: {dtype!r}")
        dtype = LEGACY_TYPES[dtype.partition(".")[2]]
    if isinstance(dtype, LegacyType):
        return self.to(None if self.device.type == dtype.device_type else dtype.device_type, dtype.dtype)
    return self.to(dtypes.default_float() if dtype is Tensor else dtype)


@publish(method=False)
def set_default_tensor_type(t: Any) -> None:
    """Set the default dtype and device from a type such as `FloatTensor`."""
    kind = LEGACY_TYPES.get(t.partition(".")[2]) if isinstance(t, str) else t
    if not isinstance(kind, LegacyType):
        raise TypeError(f"set_default_tensor_type: {t!r} is not a tensor type")
    set_default_dtype(kind.dtype)
    set_default_device(kind.device_type)


@publish(method=False, takes_tensors=False)
def typename(obj: Any) -> str:
    """Return the name of an object's type, which for a tensor tells its dtype."""
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


export(**{name: kind for name, kind in LEGACY_TYPES.items() if kind.device_type == "cpu"})
export(
    TypedStorage=TypedStorage,
    UntypedStorage=UntypedStorage,
    can_cast=also_named(from_="source", to="target")(dtypes.can_cast),
    finfo=finfo,
    get_default_dtype=dtypes.default_float,
    iinfo=iinfo,
    promote_types=also_named(type1="first", type2="second")(dtypes.promote_types),
)
