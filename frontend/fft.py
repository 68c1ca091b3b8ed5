"""Discrete Fourier transforms, of any length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze import ir
from braze.core.recording import composite, registry
from braze.core.tensor.tensors import Tensor
from braze.ir import Dims, Value
from braze.ops import factory_arguments, fourier

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]
__all__ += [
    f"{name}{rank}" for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for rank in ("", 2, "n")
]


def _dimensions(
    x: Value, s: Sequence[int] | None, dim: Dims, form: str
) -> tuple[list[int | None], list[int]]:
    count = x.ndim if s is None else len(s)
    if dim is None and count > x.ndim:
        raise RuntimeError(f"Got shape with {count} values but input tensor only has {x.ndim} dimensions.")
    named = range(x.ndim - count, x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    if named and not x.ndim:
        raise IndexError("a 0-d tensor has no dimension to transform")
    dims = [ir.wrap_dim(own, x.ndim) for own in named]
    if len(set(dims)) < len(dims):
        raise RuntimeError(f"FFT dims must be unique, not {dims}")
    if s is not None and len(s) != len(dims):
        raise RuntimeError("When given, dim and shape arguments must have the same length")
    if not dims and form != "complex":
        raise RuntimeError("must transform at least one axis")
    return [None] * len(dims) if s is None else [
        int(x.shape[d]) if n == -1 else n for n, d in zip(s, dims)
    ], dims


def _define(name: str, form: str, inverse: bool, summary: str) -> list[Callable[..., Any]]:
    def along_one(input: Value, n: int | None = None, dim: int = -1, norm: str | None = None) -> Value:
        return fourier.transformed(input, [n], _dimensions(input, None, dim, form)[1], norm, form, inverse)

    def along_two(
        input: Value, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Value:
        return along_many(input, s, dim, norm)

    def along_many(
        input: Value, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None
    ) -> Value:
        return fourier.transformed(input, *_dimensions(input, s, dim, form), norm, form, inverse)

    forms: dict[str, Any] = {
        "": (along_one, "one dimension"),
        "2": (along_two, "two"),
        "n": (along_many, "several, or all"),
    }
    return [
        composite.composite(
            registry.described(f"{summary}, along {where}.")(function),
            name=f"fft_{name}{rank}",
            autocast="float32 on cpu",
        )
        for rank, (function, where) in forms.items()
    ]


fft, fft2, fftn = _define("fft", "complex", False, "Compute the spectrum")
ifft, ifft2, ifftn = _define("ifft", "complex", True, "Recover a signal from its spectrum")
rfft, rfft2, rfftn = _define("rfft", "from_real", False, "Compute half the spectrum of a real signal")
irfft, irfft2, irfftn = _define("irfft", "to_real", True, "Recover a real signal from half its spectrum")
hfft, hfft2, hfftn = _define("hfft", "to_real", False, "Compute the real spectrum of half a Hermitian signal")
ihfft, ihfft2, ihfftn = _define(
    "ihfft", "from_real", True, "Recover half a Hermitian signal from its spectrum"
)


def _frequencies(terms: Tensor, n: int, d: float, options: dict[str, Any]) -> Any:
    dtype = factory_arguments.element_type(options.pop("dtype", None), braze.get_default_dtype(), options)
    return factory_arguments.finish(
        terms.to(dtype) * (1.0 / (n * d) if n * d else braze.inf), "fftfreq", options
    )


def fftfreq(n: int, d: float = 1.0, *, device: Any = None, **options: Any) -> Tensor:
    """List the frequency of each term of `fft`, for `n` samples that lie `d` apart."""
    terms = braze.arange(n, device=device)
    return _frequencies(braze.where(terms < (n + 1) // 2, terms, terms - n), n, d, options)


def rfftfreq(n: int, d: float = 1.0, *, device: Any = None, **options: Any) -> Tensor:
    """List the frequency of each term of `rfft`."""
    return _frequencies(braze.arange(n // 2 + 1, device=device), n, d, options)


def _shifted(input: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = list(range(input.ndim)) if dim is None else [dim] if isinstance(dim, int) else list(dim)
    return input.roll([direction * (input.size(own) // 2) for own in dims], dims) if dims else input.clone()


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move the term of zero frequency to the middle."""
    return _shifted(input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(input, dim, -1)


registry.publish_module(globals())
