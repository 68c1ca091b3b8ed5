"""Small functions of IR values that several families of operations share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from braze import ir
from braze.core.tensor.tensors import Tensor
from braze.ir import Dims, Operand, Value, dtypes

# The bits of each floating type's significand: it holds every integer up to two to this power.
DIGITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24, dtypes.float64: 53}
# Written out, since asking NumPy about bfloat16 imports a slow package.
LARGEST_FINITE = {
    dtypes.float16: 65504.0,
    dtypes.bfloat16: 3.3895313892515355e38,
    dtypes.float32: 3.4028234663852886e38,
    dtypes.float64: 1.7976931348623157e308,
    **dict(zip(dtypes.FLOAT8, (448.0, 240.0, 57344.0, 57344.0, 2.0**127))),
}


def float_type(*operands: Operand) -> dtypes.dtype:
    """Return the result type of a function that turns integers into floats."""
    dtype = ir.result_type(*operands)
    return dtype if dtype.is_inexact else dtypes.default_float()


def converted(operand: Operand, dtype: dtypes.dtype) -> Value:
    """Return an operand in the type that arithmetic on `dtype` runs in. Numbers are not rounded first."""
    value = ir.as_value(operand)
    return (value if value.weak else value.to(dtype)).to(dtypes.computed_in(dtype))


def in_double(x: Value) -> Value:
    return x.to(dtypes.complex128 if x.dtype.is_complex else dtypes.float64)


def by_parts(function: Callable[[Value], Value], z: Value) -> Value:
    return ir.from_parts(function(ir.real(z)), function(ir.imag(z)))


def in_floats(function: Callable[..., Value]) -> Callable[..., Value]:
    """Run a function with its first argument as a wide float, and round the result once."""

    @functools.wraps(function)
    def call(input: Value, *rest: Any) -> Value:
        dtype = float_type(input)
        return function(converted(input, dtype), *rest).to(dtype)

    return call


def require_floating(x: Value | Tensor, error: type[Exception] = RuntimeError) -> None:
    if not x.dtype.is_floating_point:
        raise error(f"expected a floating point tensor, not {x.dtype}")


def require_inexact(x: Value | Tensor, error: type[Exception] = RuntimeError) -> None:
    if not x.dtype.is_inexact:
        raise error(f"expected a floating point or complex tensor, not {x.dtype}")


def reject_complex(*operands: Value | Tensor) -> None:
    for x in operands:
        if x.dtype.is_complex:
            raise NotImplementedError(f"not defined for {x.dtype}")


def reject_bool(x: Value | Tensor) -> None:
    if x.dtype is dtypes.bool_:
        raise NotImplementedError("not defined for bool tensors")


def is_nan(x: Value) -> Value:
    return ir.ne(x, x)


def is_infinite(x: Value) -> Value:
    if x.dtype.is_complex:
        return is_infinite(ir.real(x)) | is_infinite(ir.imag(x))
    x = x.widened() if x.dtype in dtypes.FLOAT8 else x  # Most of them would round the infinity away.
    return ir.eq(ir.abs(x), math.inf) if x.dtype.is_floating_point else ir.full(x.shape, False, dtypes.bool_)


def truth(x: Operand) -> Value:
    return ir.as_value(x).to(dtypes.bool_)


def all_if_empty(dim: Dims) -> Dims:
    return None if dim == () else dim


def accumulated(x: Value, dtype: dtypes.dtype | None) -> Value:
    """Return `x` in the type that its sums and products have."""
    return ir.coerce(x, dtype or (x.dtype if x.dtype.is_inexact else dtypes.int64))


def dropped(x: Value, dims: Dims, keepdim: bool) -> Value:
    """Remove reduced dimensions, which have one element, unless they are to be kept."""
    gone = () if keepdim else ir.wrap_dims(dims, x.ndim)
    return x.reshape([extent for dim, extent in enumerate(x.shape) if dim not in gone])


def at_least_1d(x: Value) -> Value:
    return x if x.ndim else x.reshape([1])


def flat(x: Value) -> Value:
    return x.reshape([x.numel()])
