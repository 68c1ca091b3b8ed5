"""Reductions."""

from __future__ import annotations

from braze import ir
from braze.composite import composite
from braze.ir import Dims, Value, dtypes
from braze.registry import publish


def _all_if_empty(dim: Dims) -> Dims:
    return None if dim == () else dim


@publish()
@composite
def sum_(
    input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    dtype = dtype or (input.dtype if input.dtype.is_floating_point else dtypes.int64)
    return input.to(dtype).sum(_all_if_empty(dim), keepdim)


@publish()
@composite
def mean(
    input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Value:
    x = input.to(dtype)
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"could not infer output dtype: the input must be floating point, not {x.dtype}")
    return x.mean(_all_if_empty(dim), keepdim)


def variance(x: Value, dim: Dims, keepdim: bool, correction: float) -> Value:
    """The variance in the dtype of `x`, which must be floating."""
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
@composite
def softmax(input: Value, dim: int, dtype: dtypes.dtype | None = None) -> Value:
    x = input.to(dtype)
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"softmax is not implemented for {x.dtype}")
    powers = ir.exp(x.widened() - x.widened().amax(dim, True))
    result = (powers * (1 / powers.sum(dim, True))).to(x.dtype)

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        grad, out = grad.widened(), out.widened()
        return [out * (grad - (grad * out).sum(dim, True))]

    return ir.with_gradient(result, [x], gradient)
