"""Making complex tensors, and viewing their parts and conjugates."""

from __future__ import annotations

from typing import Any

from braze import ir
from braze.core.recording import viewing
from braze.core.recording.composite import composite
from braze.core.recording.registry import attach, publish
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.core.tensor.view_kinds import AS_COMPLEX, AS_REAL, CONJUGATE, NARROW
from braze.ir import Value, dtypes


def _require_parts(first: Value, second: Value) -> None:
    if first.dtype is not second.dtype or first.dtype not in (dtypes.float16, dtypes.float32, dtypes.float64):
        raise RuntimeError(
            f"expected two float32 or two float64 tensors, not {first.dtype} and {second.dtype}"
        )


@publish("complex", method=False)
@composite(name="complex", keeps_layout=True)
def from_parts(real: Value, imag: Value) -> Value:
    """Make complex numbers of their real and imaginary parts."""
    _require_parts(real, imag)
    return ir.from_parts(real, imag)


@publish(method=False)
@composite(keeps_layout=True, saves=Saves.RESULTS)
def polar(abs: Value, angle: Value) -> Value:
    """Make complex numbers of their magnitudes and angles."""
    _require_parts(abs, angle)
    return ir.from_parts(abs * ir.cos(angle), abs * ir.sin(angle))


@publish(method=False)
def view_as_real(input: Tensor) -> Tensor:
    """View each complex number's parts along a new last dimension."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"view_as_real is only supported for complex tensors, not {input.dtype}")
    if input._layout.conjugated:
        raise RuntimeError("view_as_real doesn't work on unresolved conjugated tensors; use resolve_conj()")
    return viewing.view(input, "view_as_real", (AS_REAL, (), ()))


@publish(method=False)
def view_as_complex(input: Tensor) -> Tensor:
    """View the pairs along the last dimension as complex numbers."""
    result = viewing.view(input, "view_as_complex", (AS_COMPLEX, (), ()))
    if result is None or input.storage_offset() % 2:
        raise RuntimeError(
            "view_as_complex: Tensor must have a last dimension with stride 1, and other strides and an "
            f"offset divisible by 2, not {input.stride()} and {input.storage_offset()}"
        )
    return result


def _part(tensor: Tensor, position: int) -> Any:
    pairs = viewing.view(tensor, "view_as_real", (AS_REAL, (), ()))
    return viewing.view(pairs, "select", (NARROW, (tensor.ndim, 1), ()), position)


@publish(method=False)
def real(input: Tensor) -> Tensor:
    """View the real parts."""
    if not input.dtype.is_complex:
        return input
    return _part(conj(input) if input._layout.conjugated else input, 0)


@publish(method=False)
def imag(input: Tensor) -> Tensor:
    """View the imaginary parts."""
    if not input.dtype.is_complex:
        raise RuntimeError("imag is not implemented for tensors with non-complex dtypes.")
    return _part(input, 1)


attach(
    real=property(real, lambda self, new: real(self).copy_(new)),  # type: ignore[arg-type]
    imag=property(imag, lambda self, new: imag(self).copy_(new)),  # type: ignore[arg-type]
)


@publish()
def conj(input: Tensor) -> Tensor:
    """View the conjugates."""
    return viewing.view(input, "conj", (CONJUGATE, (), ())) if input.dtype.is_complex else input


@publish(inplace=True)
@composite(keeps_layout=True)
def conj_physical(input: Value) -> Value:
    """Compute the conjugates, in memory of their own."""
    return ir.conj(input)


@publish()
def is_complex(input: Tensor) -> bool:
    """Say whether the dtype is a complex type."""
    return input._layout.dtype.is_complex


@publish()
def is_conj(input: Tensor) -> bool:
    """Say whether this is a view of the conjugates of what is in memory."""
    return input._layout.conjugated and input.dtype.is_complex


@publish()
def is_neg(input: Tensor) -> bool:
    """Say whether this is a view of the negatives of what is in memory, as a conjugate's `imag` is."""
    return input._layout.conjugated and not input.dtype.is_complex


@publish()
def resolve_conj(input: Tensor) -> Tensor:
    """Return the tensor or, if `is_conj`, a copy."""
    return input.clone() if is_conj(input) else input


@publish()
def resolve_neg(input: Tensor) -> Tensor:
    """Return the tensor or, if `is_neg`, a copy."""
    return input.clone() if is_neg(input) else input
