"""Elementwise operations and sums on sparse tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import braze
from braze import ir
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Leaf
from braze.core.tensor.tensors import Tensor, alias
from braze.sparse.conversion import added_to, in_layout, same, zeros_like
from braze.sparse.history import tracked
from braze.sparse.patterns import COO, Pattern
from braze.sparse.tensors import (
    HANDLERS,
    SparseTensor,
    assembled,
    handles,
    is_sparse,
    looked_up,
    matches,
    packed,
    refuse,
    summed,
    unpacked,
)  # fmt: skip


def _check_shapes(name: str, input: Tensor, other: Any) -> None:
    if not isinstance(other, Tensor) or input.shape != other.shape:
        size = list(other.shape) if isinstance(other, Tensor) else "a number"
        raise RuntimeError(f"{name}: a sparse operand of size {list(input.shape)} does not go with {size}")


def _joined(input: Any, other: Any, alpha: Any) -> SparseTensor:
    first, second = input._cell, other._cell
    if first.pattern.layout is not second.pattern.layout or first.pattern.shape != second.pattern.shape:
        raise RuntimeError("add: two sparse tensors must have one layout and one number of sparse dimensions")
    if first.pattern is second.pattern:
        return assembled(first.pattern, first.values.add(second.values, alpha=alpha))
    coordinates = braze.cat([first.pattern.coordinates(), second.pattern.coordinates()], 1)
    values = braze.cat([first.values, second.values if alpha == 1 else second.values * alpha])
    entries = Pattern(COO, first.pattern.shape, coordinates), values
    # Otherwise repeated positions stay, so that accumulating a gradient needs no sort.
    if first.pattern.coalesced and second.pattern.coalesced:
        entries = summed(*entries)
    return assembled(*in_layout(input.layout, *entries))


@handles("add", "__add__")
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    alpha = alpha.item() if isinstance(alpha, Tensor) else alpha
    _check_shapes("add", *((input, other) if is_sparse(input) else (other, input)))
    if not is_sparse(other):
        return add(other if alpha == 1 else other * alpha, input)
    if is_sparse(input):
        result: Tensor = _joined(input, other, alpha)
    else:
        dtype, values = braze.promote_types(input.dtype, other.dtype), other._cell.values
        scaled = values.to(dtype) if alpha == 1 else values.to(dtype) * alpha
        result = alias(added_to(alias(input).to(dtype), other._cell.pattern, scaled))
    return tracked(
        result, "Add", (input, same), (other, same if alpha == 1 else lambda x: x * alpha.conjugate())
    )


@handles("sub", "subtract", "__sub__")
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return add(input, other, alpha=-alpha)


def _scaled(name: str, input: SparseTensor, factor: Any) -> Tensor:
    """Multiply or divide by a number, or by a tensor of no dimensions."""
    scale = getattr(braze, name)
    if isinstance(factor, Tensor) and factor.requires_grad:
        pattern, values = unpacked(input)
        return packed(pattern, scale(values, factor), name.title())
    result = assembled(input._cell.pattern, scale(input._cell.values, factor))
    back = factor.conj().clone() if isinstance(factor, Tensor) else factor.conjugate()
    return tracked(result, name.title(), (input, lambda gradient: scale(gradient, back)))


def _is_scalar(value: Any) -> bool:
    return not is_sparse(value) and getattr(value, "ndim", 0) == 0


@handles("mul", "multiply", "__mul__", "__rmul__")
def mul(input: Any, other: Any) -> Tensor:
    input, other = (input, other) if is_sparse(input) else (other, input)
    if _is_scalar(other):
        return _scaled("mul", input, other)
    pattern, values = unpacked(input)
    if not is_sparse(other):
        spread = other.expand(input.shape)
        picked = spread[tuple(pattern.coordinates())] if pattern.shape else spread
        return packed(pattern, values * picked, "Mul")
    _check_shapes("mul", input, other)
    pattern, values = summed(pattern, values)
    both = matches(summed(other._cell.pattern, other._cell.values)[0], pattern)[1]
    common = Pattern(COO, pattern.shape, pattern.coordinates()[:, both], coalesced=True)
    return packed(*in_layout(input.layout, common, values[both] * looked_up(other, common)), "Mul")


@handles("div", "divide", "true_divide", "__truediv__")
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if not is_sparse(input) or not _is_scalar(other):
        refuse("div", " except as the dividend of a scalar")
    if rounding_mode is None:
        return _scaled("div", input, other)
    return _mapped("div", input, other, rounding_mode=rounding_mode)


def _mapped(name: str, input: SparseTensor, *arguments: Any, **options: Any) -> Tensor:
    """Apply a function that keeps zero."""
    pattern, values = summed(*unpacked(input)) if input.is_sparse else unpacked(input)
    return packed(pattern, getattr(braze, name)(values, *arguments, **options), name.title())


@handles("pow", "__pow__")
def pow(input: Any, exponent: Any) -> Tensor:
    if not isinstance(exponent, (int, float)) or exponent <= 0:
        refuse("pow", " except to a positive number")
    return _mapped("pow", input, exponent)


@handles("relu")
def relu(input: SparseTensor, inplace: bool = False) -> Tensor:
    result = _mapped("relu", input)
    return overwritten(input, result, "relu_") if inplace else result


def overwritten(target: Any, result: Any, name: str) -> Tensor:
    """Give a tensor the value and the history of a result."""
    if not is_sparse(target):
        return target.copy_(result.to_dense())  # type: ignore[no-any-return]
    if not is_sparse(result):
        raise RuntimeError(f"{name}: a sparse tensor cannot take a dense result")
    if modes.grad_enabled and type(target._edge) is Leaf:
        raise RuntimeError("a leaf Variable that requires grad is being used in an in-place operation.")
    if not braze.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"{name}: result type {result.dtype} can't be cast to {target.dtype}")
    result, cell = result.to(target.device, target.dtype), target._cell
    if result._cell.pattern is cell.pattern:
        cell.values.copy_(result._cell.values)
    else:
        cell.pattern, cell.values = result._cell.pattern, result._cell.values
    target._counter.version += 1
    if modes.grad_enabled:
        target._edge = result._edge
    return target  # type: ignore[no-any-return]


def _in_place(name: str) -> Callable[..., Tensor]:
    def write(target: Any, *arguments: Any, **options: Any) -> Tensor:
        # The operation may save its operand, which is about to change.
        operand = target.clone() if target.requires_grad and modes.grad_enabled else target
        return overwritten(target, HANDLERS[name](operand, *arguments, **options), f"{name}_")

    return write


@handles("copy_")
def copy_(target: Any, source: Any, non_blocking: bool = False) -> Tensor:
    if target.layout is not source.layout or target.shape != source.shape:
        refuse("copy_", " except between those of one layout and size")
    return overwritten(target, source.to(target.device, target.dtype, copy=True), "copy_")


KEEPING_ZERO = (
    "abs", "asin", "asinh", "atan", "atanh", "ceil", "erf", "expm1", "floor", "isinf", "isnan", "log1p",
    "round", "sgn", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc",
)  # fmt: skip
HANDLERS.update({name: functools.partial(_mapped, name) for name in KEEPING_ZERO})
handles("neg", "negative", "__neg__")(lambda input: _scaled("mul", input, -1))
HANDLERS.update(
    conj=functools.partial(_mapped, "conj_physical"),
    real=functools.partial(_mapped, "real"),
    imag=functools.partial(_mapped, "imag"),
    __abs__=HANDLERS["abs"],
    __radd__=lambda input, other: add(other, input),
    __rsub__=lambda input, other: sub(other, input),
    zero_=lambda input: overwritten(input, zeros_like(input), "zero_"),
)
for _name in (*KEEPING_ZERO, "add", "div", "mul", "neg", "pow", "relu", "sub"):
    handles(f"{_name}_", "__itruediv__" if _name == "div" else f"__i{_name}__")(_in_place(_name))


def sum(input: Any, dim: Any = None, dtype: Any = None) -> Tensor:
    """Add up over some dimensions, or over all. The result is dense if no sparse dimension is left."""
    if not is_sparse(input):
        raise NotImplementedError("sparse.sum needs a sparse tensor")
    pattern, values = unpacked(input)
    if dim is None:
        return values.sum(dtype=dtype)
    dims = [ir.wrap_dim(x, input.ndim) for x in ([dim] if isinstance(dim, int) else dim)]
    if len(set(dims)) < len(dims):
        raise RuntimeError(f"sum: a dimension appears more than once in {dim}")
    count = len(pattern.shape)
    kept = [x for x in range(count) if x not in dims]
    dense_dims = [x - count + 1 for x in dims if x >= count]
    if not kept:
        return values.sum([0, *dense_dims], dtype=dtype)
    values = values.sum(dense_dims, dtype=dtype) if dense_dims else values.to(dtype or values.dtype)
    left = Pattern(COO, [pattern.shape[x] for x in kept], pattern.coordinates()[kept])
    return packed(*summed(left, values), "Sum")


@handles("sum")
def _sum(input: SparseTensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if keepdim:
        refuse("sum", " with keepdim")
    return sum(input, dim, dtype or input._cell.values[:0].sum().dtype)


@handles("norm")
def norm(
    input: SparseTensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if dim is not None or keepdim or not (p == "fro" or (not isinstance(p, str) and p >= 0)):
        refuse("norm", " except over all elements, and of an order from 0 up")
    values = summed(*unpacked(input))[1]
    return braze.cat([values.flatten(), values.new_zeros(1)]).norm(p, dtype=dtype)
