"""What every function that makes a tensor does with its size, dtype, device and other options."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from braze.core.recording.registry import publish
from braze.core.recording.writes import write_out
from braze.core.tensor import constants
from braze.core.tensor.devices import DeviceLike, current, device_name
from braze.core.tensor.devices import device as Device
from braze.core.tensor.levels import note_birth
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.ops.values import LARGEST_FINITE

_default_device = "cpu"
_ONLY_INT = frozenset([int])


@publish(method=False)
def set_default_device(device: DeviceLike) -> None:
    """Set the device that the factories use."""
    global _default_device
    _default_device = device_name(device)


@publish(method=False)
def get_default_device() -> Device:
    """Return the device that the factories use."""
    return Device(placement(None, {}))


def placement(device: DeviceLike, options: dict[str, Any]) -> str:
    """Return where a factory's result goes: `device`, or that of its `out=`, or the default."""
    if device is not None:
        return "cpu" if device == "cpu" else device_name(device)
    if options and options.get("out") is not None:
        return str(options["out"]._layout.device)
    return current.entered[-1] if current.entered else _default_device


def element_type(dtype: Any, default: dtypes.dtype, options: dict[str, Any]) -> dtypes.dtype:
    if dtype is None and not options:
        return default
    if dtype is None and options.get("out") is not None:
        dtype = options["out"].dtype
    return constants.checked_dtype(dtype, default)


def _size(given: Any) -> int:
    if isinstance(given, bool):
        raise TypeError("expected an integer, not a bool")
    return operator.index(given)


def shape_from(sizes: Sequence[Any], options: dict[str, Any]) -> tuple[int, ...]:
    """Accept sizes given one by one, as one sequence, or as `size=`."""
    if not sizes:
        if "size" not in options:
            raise TypeError("missing the required argument 'size'")
        sizes = options.pop("size")
    elif len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        sizes = sizes[0]
    shape = tuple(sizes) if _ONLY_INT.issuperset(map(type, sizes)) else tuple(map(_size, sizes))
    if shape and min(shape) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension {min(shape)}: {list(shape)}")
    return shape


def finish(result: Any, name: str, options: dict[str, Any]) -> Any:
    """Apply the keyword arguments that all factories share."""
    if modes.levels:
        note_birth(result)
    if not options:
        return result
    for option in options.keys() - {"out", "layout", "names", "pin_memory", "requires_grad"}:
        raise TypeError(f"{name}() got an unexpected keyword argument {option!r}")
    if options.get("layout") not in (None, constants.strided):
        raise NotImplementedError(f"{name}: layout={options['layout']} is not supported; call to_sparse()")
    if options.get("out") is not None:
        if options["out"].dtype is not result.dtype:
            raise RuntimeError(f"{name}: dtype {result.dtype} does not match out's {options['out'].dtype}")
        result = write_out(options["out"], result, name)
    if options.get("pin_memory"):
        result = result.pin_memory()
    if options.get("names") is not None:
        result.rename_(*options["names"])
    return result.requires_grad_() if options.get("requires_grad") else result


def plain_number(value: Any, name: str) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, Tensor) and value.numel() == 1):
        value = value.item()
    if not isinstance(value, (int, float, complex)):
        raise TypeError(f"{name}: expected a number, not {type(value).__name__}")
    return value


def natural_type(value: Any) -> dtypes.dtype:
    if isinstance(value, float):
        return dtypes.default_float()
    if isinstance(value, complex):
        return dtypes.default_float().to_complex()
    return dtypes.bool_ if isinstance(value, bool) else dtypes.int64


def check_fits(value: Any, dtype: dtypes.dtype, name: str) -> Any:
    """Return the number as a kernel takes it: the upper half of uint64 wraps into int64."""
    if isinstance(value, complex) and value.imag and dtype is not dtypes.bool_:
        fits = dtype.is_complex
    elif dtype.is_inexact:
        fits = not LARGEST_FINITE.get(dtype.to_real(), math.inf) < abs(value) < math.inf
    else:
        # A small negative integer wraps into uint8.
        lowest = -255 if dtype is dtypes.uint8 and isinstance(value, int) else dtype.lowest
        fits = dtype is dtypes.bool_ or lowest <= value.real <= dtype.highest
    if not fits:
        raise RuntimeError(f"{name}: value {value} cannot be converted to type {dtype} without overflow")
    value = value.real if isinstance(value, complex) and not value.imag else value
    return value - (1 << 64) if dtype is dtypes.uint64 and type(value) is int and value >> 63 else value
