"""Complex values and Fourier transforms. They exist only until the `split_complex` pass.

Between primitives a complex gradient is the conjugate of PyTorch's. That is the form in which a holomorphic
function's rule is the same as for real numbers, so only the primitives here need rules of their own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from braze.ir import dtypes
from braze.ir.primitives.elementwise import eq, hypot, where
from braze.ir.primitives.markers import with_gradient, with_gradients
from braze.ir.primitives.sources import full_like, iota
from braze.ir.primitives.views import broadcast, wrap_dim
from braze.ir.value import GradientRule, Kind, Primitive, Value

REAL = Primitive("real", Kind.ELEMENTWISE, lambda node, z: z.real)
IMAG = Primitive("imag", Kind.ELEMENTWISE, lambda node, z: z.imag)
COMPLEX = Primitive(
    "complex", Kind.ELEMENTWISE, lambda node, *parts: np.stack(parts, -1).view(node.dtype.numpy)
)
COMPLEX.arity = 2
REAL.gradient(lambda grad, out, z: [grad.to(z.dtype)])
IMAG.gradient(lambda grad, out, z: [from_parts(full_like(grad, 0), -grad)])
COMPLEX.gradient(lambda grad, out, a, b: [real(grad), -imag(grad)])


def real(x: Value) -> Value:
    return Value(REAL, (x,), x.shape, x.dtype.to_real()) if x.dtype.is_complex else x


def imag(x: Value) -> Value:
    return Value(IMAG, (x,), x.shape, x.dtype.to_real()) if x.dtype.is_complex else full_like(x, 0)


def from_parts(real: Value, imag: Value) -> Value:
    """Join two values of one floating type. If both are weak, so is the result."""
    dtype, parts = real.dtype.to_complex(), broadcast(real, imag)
    result = Value(COMPLEX, parts, parts[0].shape, dtype)
    result.weak = real.weak and imag.weak
    return result


def conj(x: Value) -> Value:
    if not x.dtype.is_complex:
        return x
    result = from_parts(real(x), -imag(x))
    result.weak = x.weak
    return result


def coerce(x: Value, dtype: dtypes.dtype | None) -> Value:
    """Cast, and drop the imaginary part if need be, which `to` refuses to do."""
    drops = dtype is not None and not dtype.is_complex and dtype is not dtypes.bool_
    return (real(x) if drops else x).to(dtype)


def squared_magnitude(x: Value) -> Value:
    return real(x) * real(x) + imag(x) * imag(x) if x.dtype.is_complex else x * x


def magnitude(z: Value) -> Value:
    def gradient(grad: Value, out: Value, z: Value) -> list[Value]:
        scale = where(eq(out, 0), 0, grad / where(eq(out, 0), 1, out))
        return [from_parts(scale * real(z), -scale * imag(z))]

    return with_gradient(hypot(real(z), imag(z)), [z], gradient)


def with_adjoints(outputs: Sequence[Value], inputs: Sequence[Value], rule: GradientRule) -> list[Value]:
    """`with_gradients`, for a rule that takes and gives complex gradients as PyTorch's formulas do."""

    def conjugated(grads: Sequence[Value | None], *rest: Any) -> list[Value | None]:
        return conjugates(rule(conjugates(grads), *rest))

    return with_gradients(outputs, inputs, conjugated)


def with_adjoint(output: Value, inputs: Sequence[Value], rule: GradientRule) -> Value:
    """`with_adjoints` for one output."""
    return with_adjoints([output], inputs, lambda grads, outs, *rest: rule(grads[0], outs[0], *rest))[0]


def conjugates(values: Sequence[Value | None]) -> list[Value | None]:
    return [None if x is None else conj(x) for x in values]


# The parts of complex numbers side by side, in a last dimension of 2, as they lie in memory.
INTERLEAVE = Primitive("interleave", Kind.MIX, lambda node, *parts: np.stack(parts, -1))
# The same for a complex value, and its inverse.
AS_REAL = Primitive("as_real", Kind.VIEW, lambda node, z: np.stack([z.real, z.imag], -1))
AS_COMPLEX = Primitive("as_complex", Kind.VIEW, lambda node, x: np.array(x, order="C").view(node.dtype.numpy))
AS_REAL.gradient(lambda grad, out, z: [conj(as_complex(grad))])
AS_COMPLEX.gradient(lambda grad, out, x: [as_real(conj(grad))])


def interleave(real: Value, imag: Value) -> Value:
    return Value(INTERLEAVE, (real, imag), (*real.shape, 2), real.dtype)


def as_real(z: Value) -> Value:
    return Value(AS_REAL, (z,), (*z.shape, 2), z.dtype.to_real())


def as_complex(x: Value) -> Value:
    if x.dtype not in (dtypes.float32, dtypes.float64):
        error = NotImplementedError if x.dtype is dtypes.float16 else RuntimeError
        raise error(f"only float32 and float64 tensors can be seen as complex, not {x.dtype}")
    if not x.ndim or x.shape[-1] != 2:
        raise RuntimeError(f"Tensor must have a last dimension of size 2, but its shape is {list(x.shape)}")
    return Value(AS_COMPLEX, (x,), x.shape[:-1], x.dtype.to_complex())


def fourier_reference(x: Any, dim: int, length: int, form: str, inverse: bool, scale: float) -> Any:
    x = x.astype(np.result_type(x, np.float64))
    if form == "to_real":
        return np.fft.irfft(x if inverse else x.conj(), length, dim, "forward") * scale
    forward = np.fft.rfft if form == "from_real" else np.fft.fft
    return (forward(x.conj(), length, dim).conj() if inverse else forward(x, length, dim)) * scale


FOURIER = Primitive("fourier", Kind.FOURIER, lambda node, x: fourier_reference(x, **node.attributes))


def fourier(x: Value, dim: int, length: int, form: str, inverse: bool, scale: float = 1.0) -> Value:
    """Return `scale` times the discrete Fourier transform of a signal of `length` along `dim`.

    `form` is "complex", "from_real" or "to_real". The spectrum of a real signal is its first length // 2 + 1
    terms. `inverse` makes the exponent's sign positive.
    """
    dim = wrap_dim(dim, x.ndim)
    shape = (*x.shape[:dim], length // 2 + 1 if form == "from_real" else length, *x.shape[dim + 1 :])
    dtype = x.dtype.to_real() if form == "to_real" else x.dtype.to_complex()
    return Value(FOURIER, (x,), shape, dtype, dim=dim, length=length, form=form, inverse=inverse, scale=scale)


@FOURIER.gradient
def _fourier_gradient(grad: Value, out: Value, x: Value) -> list[Value]:
    """The transform's matrix is symmetric. Most terms of a real signal's spectrum stand for two."""
    dim, length, form = (out.attributes[name] for name in ("dim", "length", "form"))
    if form == "complex":
        return [fourier(grad, **out.attributes)]
    term = iota((out if form == "from_real" else x).shape, dim)
    single = eq(term, 0) | eq(2 * term, length)

    def scaled(z: Value, factor: float) -> Value:
        return from_parts(*(where(single, part, part * factor) for part in (real(z), imag(z))))

    inverse, scale = out.attributes["inverse"], out.attributes["scale"]
    if form == "from_real":
        return [fourier(scaled(grad, 0.5), dim, length, "to_real", inverse, scale)]
    return [scaled(fourier(grad, dim, length, "from_real", inverse, scale), 2.0)]
