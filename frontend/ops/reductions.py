"""Sums, means, spreads and extremes along dimensions, and softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.registry import described, publish
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Dims, Value, dtypes
from braze.ops.elementwise import isclose
from braze.ops.mathematics import maximum, minimum
from braze.ops.values import (
    accumulated,
    all_if_empty,
    dropped,
    float_type,
    is_infinite,
    is_nan,
    reject_complex,
    require_floating,
    require_inexact,
    truth,
)


def require_elements(x: Value, dim: Dims) -> None:
    if dim is None and x.numel() == 0:
        raise RuntimeError("the tensor is empty, so a dimension to reduce must be given")
    for position in ir.wrap_dims(dim, x.ndim):
        if x.shape[position] == 0:
            raise IndexError(f"expected reduction dim {position} to have non-zero size")


@publish()
@composite(autocast="float32 on cuda")
def sum_(
    input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    """Add up the elements over some dimensions, or all."""
    return accumulated(input, dtype).sum(all_if_empty(dim), keepdim)


@publish()
@composite
def mean(
    input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    """Average over some dimensions, or all."""
    x = ir.coerce(input, dtype)
    if not x.dtype.is_inexact:
        raise RuntimeError(
            f"could not infer output dtype: it must be floating point or complex, not {x.dtype}"
        )
    return x.mean(all_if_empty(dim), keepdim)


def variance(x: Value, dim: Dims, keepdim: bool, correction: float) -> Value:
    """The variance in the dtype of `x`, which must be floating, or in that of its parts."""
    if x.dtype.is_complex:
        return variance(ir.real(x), dim, keepdim, correction) + variance(ir.imag(x), dim, keepdim, correction)
    dims = ir.wrap_dims(dim, x.ndim)
    count = ir.product(x.shape[d] for d in dims)
    freedom = ir.maximum(ir.as_value(count) - float(correction), 0)

    def centred(x: Value) -> Value:
        return x.widened() - x.widened().mean(dims, True)

    if x.dtype is dtypes.float64 or count == 0:
        deviation = centred(x)
        return ((deviation * deviation).sum(dims, keepdim) / freedom).to(x.dtype)
    # One pass: in float64 and measured from the first element, the two sums cannot cancel harmfully.
    first = x
    for d in dims:
        first = first.narrow(d, 0, 1)
    shifted = x.to(dtypes.float64) - first.to(dtypes.float64)
    total, squares = shifted.sum(dims, keepdim), (shifted * shifted).sum(dims, keepdim)
    result = (ir.maximum(squares - total * total / count, 0) / freedom).to(x.dtype)

    def gradient(grad: Value, out: Value, x: Value, freedom: Value) -> list[Value | None]:
        kept = [1 if d in dims else extent for d, extent in enumerate(x.shape)]
        return [grad.reshape(kept) * (2 / freedom).to(dtypes.float32) * centred(x), None]

    return ir.with_gradient(result, [x, freedom], gradient)


@publish()
@composite(autocast="float32 on cuda", saves=Saves.RESULTS)
def softmax(input: Value, dim: int, dtype: dtypes.dtype | None = None) -> Value:
    """Turn scores into probabilities along a dimension."""
    x = ir.coerce(input, dtype)
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"softmax is not implemented for {x.dtype}")
    powers = ir.exp(x.widened() - x.widened().amax(dim, True))
    result = (powers * (1 / powers.sum(dim, True))).to(x.dtype)

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        grad, out = grad.widened(), out.widened()
        return [out * (grad - (grad * out).sum(dim, True))]

    return ir.with_gradient(result, [x], gradient)


@publish()
@composite(autocast="float32 on cuda", saves=Saves.RESULTS)
def log_softmax(input: Value, dim: int, dtype: dtypes.dtype | None = None) -> Value:
    """Compute the logarithm of `softmax`, with no overflow."""
    x = ir.coerce(input, dtype)
    require_floating(x, NotImplementedError)
    shifted = x.widened() - x.widened().amax(dim, True)
    result = (shifted - ir.log(ir.exp(shifted).sum(dim, True))).to(x.dtype)

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        return [grad.widened() - ir.exp(out.widened()) * grad.widened().sum(dim, True)]

    return ir.with_gradient(result, [x], gradient)


@publish()
@composite(autocast="float32 on cuda", saves=Saves.INPUTS | Saves.RESULTS)
def logsumexp(input: Value, dim: Dims, keepdim: bool = False) -> Value:
    """Compute log(sum(exp(x))), with no overflow."""
    dtype, dim = float_type(input), all_if_empty(dim)
    x = input.to(dtype).widened()
    peak = ir.real(x).amax(dim, True)
    peak = ir.where(is_infinite(peak), 0, peak)
    result = ir.log(ir.exp(x - peak).sum(dim, True)) + peak
    result = ir.with_gradient(result, [x], lambda grad, out, x: [grad * ir.exp(x - out)])
    return dropped(result, dim, keepdim).to(dtype)


@publish()
@composite(autocast="float32", saves=Saves.INPUTS)
def prod(
    input: Value, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    """Multiply the elements along a dimension, or all."""
    return ir.reduce("prod", accumulated(input, dtype), dim, keepdim)


@publish()
@composite
def nansum(
    input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    """Add up the elements that are not NaN."""
    reject_complex(input)
    return accumulated(ir.where(is_nan(input), False, input), dtype).sum(all_if_empty(dim), keepdim)


@publish()
@composite
def nanmean(
    input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    """Average the elements that are not NaN."""
    require_floating(input, NotImplementedError)
    x = input.to(dtype)
    require_floating(x)
    return (nansum(x.widened(), dim, keepdim) / sum_(~is_nan(input), dim, keepdim)).to(x.dtype)


@publish()
@composite
def count_nonzero(input: Value, dim: Dims = None) -> Value:
    """Count the nonzero elements, over some dimensions or all."""
    return truth(input).to(dtypes.int64).sum(all_if_empty(dim))


def _logical(combine: str, x: Value, dim: Dims, keepdim: bool) -> Value:
    return ir.reduce(combine, truth(x), dim, keepdim).to(x.dtype if x.dtype is dtypes.uint8 else None)


@publish()
@composite
def any_(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """Test whether some element is nonzero, over some dimensions or all."""
    return _logical("max", input, dim, keepdim)


@publish()
@composite
def all_(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """Test whether every element is nonzero, over some dimensions or all."""
    return _logical("min", input, dim, keepdim)


@publish()
def equal(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have the same shape and elements."""
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        raise TypeError(f"equal: expected two tensors, not {type(input).__name__} and {type(other).__name__}")
    return input.shape == other.shape and all_(input == other).item()


@publish()
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    """Say whether `isclose` holds everywhere."""
    return bool(all_(isclose(input, other, rtol, atol, equal_nan)).item())


def _extreme(combine: str, x: Value, dim: Dims, keepdim: bool) -> Value:
    reject_complex(x)
    require_elements(x, all_if_empty(dim))
    return ir.reduce(combine, x, all_if_empty(dim), keepdim)


@publish()
@composite(saves=Saves.INPUTS | Saves.RESULTS)
def amax(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """Take the largest element, over some dimensions or all."""
    return _extreme("max", input, dim, keepdim)


@publish()
@composite(saves=Saves.INPUTS | Saves.RESULTS)
def amin(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """Take the smallest element, over some dimensions or all."""
    return _extreme("min", input, dim, keepdim)


@publish()
@composite
def aminmax(input: Value, *, dim: int | None = None, keepdim: bool = False) -> return_types.aminmax:
    """Take both the smallest and the largest element."""
    return return_types.aminmax(_extreme("min", input, dim, keepdim), _extreme("max", input, dim, keepdim))


def first_extreme(combine: str, x: Value, dim: int, keepdim: bool = True) -> tuple[Value, Value]:
    """Return the "max" or "min" along `dim`, and its first position. NaN wins."""
    reject_complex(x)
    require_elements(x, dim)
    if not x.ndim:
        return x, ir.full((), 0, dtypes.int64)
    best = ir.reduce(combine, x, dim, True)
    position = ir.where(ir.eq(x, best) | is_nan(x), ir.iota(x.shape, dim), x.shape[dim] - 1).amin(dim, True)

    def gradient(grad: Value, out: Value, x: Value, position: Value) -> list[Value | None]:
        if not keepdim:
            grad, position = grad.unsqueeze(dim), position.unsqueeze(dim)
        return [ir.where(ir.eq(ir.iota(x.shape, dim), position), grad, 0), None]

    # The rule reads the very positions that are returned, so the tape saves those and not the input.
    best, position = dropped(best, dim, keepdim), dropped(position, dim, keepdim)
    return ir.with_gradient(best, [x, position], gradient), position


def _position(combine: str, x: Value, dim: int | None, keepdim: bool) -> Value:
    if x.dtype is dtypes.bool_:
        raise RuntimeError("bool tensors are not supported")
    if dim is None:
        return first_extreme(combine, x.reshape([x.numel()]), 0)[1].reshape([1] * (x.ndim * keepdim))
    return first_extreme(combine, x, dim, keepdim)[1]


@publish()
@composite
def argmax(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """Find the index of the first largest element."""
    return _position("max", input, dim, keepdim)


@publish()
@composite
def argmin(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """Find the index of the first smallest element."""
    return _position("min", input, dim, keepdim)


def _define_extreme(name: str, of_pair: Callable[..., Any], which: str) -> Callable[..., Any]:
    @composite(name=name, saves=Saves.RESULTS)
    def of_all(input: Value) -> Value:
        return _extreme(name, input, None, False)

    @composite(name=name, saves=Saves.RESULTS)
    def along(input: Value, dim: int, keepdim: bool = False) -> Any:
        return getattr(return_types, name)(*first_extreme(name, input, dim, keepdim))

    def operation(input: Tensor, *arguments: Any, **options: Any) -> Any:
        if "other" in options or (arguments and isinstance(arguments[0], Tensor)):
            return of_pair(input, *arguments, **options)
        return (along if arguments or options.keys() - {"out"} else of_all)(input, *arguments, **options)

    summary = f"Find the {which} element, or those along `dim` with their indices, or the {which} of pairs."
    return publish(name)(described(summary)(operation))


max_ = _define_extreme("max", maximum, "largest")
min_ = _define_extreme("min", minimum, "smallest")


def _root(x: Value) -> Value:
    """The square root, with the gradient taken as zero at zero."""
    return ir.with_gradient(
        ir.sqrt(x), [x], lambda grad, out, x: [ir.where(ir.eq(out, 0), 0, grad / (2 * out))]
    )


def _define_spread(name: str, summary: str, saves: Saves = Saves.UNSTATED) -> Callable[..., Any]:
    def operation(
        input: Value,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        require_inexact(input)
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        if unbiased is not None and correction is not None:
            raise TypeError("give either unbiased or correction, not both")
        if correction is None:
            correction = 1 if unbiased is None else int(unbiased)
        spread = variance(input.widened(), all_if_empty(dim), keepdim, correction)
        spread = (_root(spread) if name.startswith("std") else spread).to(input.dtype.to_real())
        return (spread, mean(input, dim, keepdim)) if name.endswith("mean") else spread

    operation.__annotations__["return"] = "tuple[Value, Value]" if name.endswith("mean") else "Value"
    defined = composite(described(summary)(operation), name=name, saves=saves)
    return publish(name, method=not name.endswith("mean"))(defined)


var = _define_spread("var", "Compute the variance, by default with Bessel's correction.", Saves.INPUTS)
std = _define_spread("std", "Compute the square root of `var`.", Saves.INPUTS | Saves.RESULTS)
var_mean = _define_spread("var_mean", "Compute `var` and `mean` together.")
std_mean = _define_spread("std_mean", "Compute `std` and `mean` together.")
