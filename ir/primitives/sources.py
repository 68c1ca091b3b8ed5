"""Values with no operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from braze.ir import dtypes
from braze.ir.symbolic import Expr, Index
from braze.ir.value import Kind, Operand, Primitive, Value

PARAMETER = Primitive("parameter", Kind.SOURCE)
NUMBER = Primitive("number", Kind.SOURCE)
CONSTANT = Primitive("constant", Kind.SOURCE, lambda node: np.array(node.attributes["value"]))
IOTA = Primitive("iota", Kind.SOURCE, lambda node: np.arange(node.shape[0]))


def parameter(shape: Sequence[Index], dtype: dtypes.dtype) -> Value:
    """A tensor that the caller supplies. One with the attribute `is_weight` seldom changes between runs."""
    return Value(PARAMETER, (), shape, dtype)


def number(dtype: dtypes.dtype) -> Value:
    """A Python number that the caller supplies on each run."""
    value = Value(NUMBER, (), (), dtype)
    value.weak = True
    return value


def constant(value: Any, dtype: dtypes.dtype) -> Value:
    """A number fixed in the code, rounded or wrapped to `dtype`. An int64 one may be a size."""
    if dtype not in dtypes.ALL:
        return as_value(value).to(dtype)
    if not isinstance(value, Expr):
        with np.errstate(all="ignore"):
            exact = np.array(value)
            value = (exact.astype(np.float32) if dtype.is_half else exact).astype(dtype.numpy).item()
    return Value(CONSTANT, (), (), dtype, value=value)


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    dtype = dtypes.int64 if isinstance(operand, Expr) else dtypes.OF_NUMBER.get(type(operand))
    if dtype is None:
        raise TypeError(f"expected a tensor or a number, not {type(operand).__name__}")
    value = Value(CONSTANT, (), (), dtype, value=operand)
    value.weak = True
    return value


def full(shape: Sequence[Index], fill: Operand, dtype: dtypes.dtype) -> Value:
    return as_value(fill).to(dtype).expand(shape)


def full_like(value: Value, fill: Operand) -> Value:
    return full(value.shape, fill, value.dtype)


def iota(shape: Sequence[Index], dim: int = 0) -> Value:
    """Each element's own coordinate along `dim`, as int64."""
    dim %= len(shape)
    line = Value(IOTA, (), (shape[dim],), dtypes.int64)
    return line.reshape((shape[dim],) + (1,) * (len(shape) - dim - 1)).expand(shape)


def coordinates(shape: Sequence[Index]) -> list[Value]:
    return [iota(shape, dim) for dim in range(len(shape))]
