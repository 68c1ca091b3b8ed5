"""Forward-mode differentiation, by tensors that carry a tangent."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from braze.core.tensor.levels import outermost
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.core.transforms.tangents import Tangents, paused

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def _level(number: int | None = None) -> Tangents | None:
    if number not in (None, 0):
        raise RuntimeError(f"forward mode has no level {number}")
    return next((level for level in reversed(modes.levels) if isinstance(level, Tangents)), None)


def enter_dual_level() -> int:
    """Begin to carry tangents."""
    if _level() is not None:
        raise RuntimeError("Nested forward mode AD is not supported at the moment; nest func.jvp instead")
    Tangents().__enter__()
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """Drop all tangents."""
    if (current := _level(level)) is None:
        raise RuntimeError("Trying to exit a forward AD level but no level is active")
    current.__exit__()


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """Carry tangents within a block."""
    level = enter_dual_level()
    try:
        yield level
    finally:
        exit_dual_level()


def require_tangent(name: str, primal: Tensor, tangent: Tensor) -> None:
    if not primal.dtype.is_inexact or not tangent.dtype.is_inexact:
        raise ValueError(
            f"{name}: expected floating point or complex tensors, not {primal.dtype} and {tangent.dtype}"
        )
    if primal.shape != tangent.shape:
        raise RuntimeError(
            f"{name}: a tangent of shape {list(tangent.shape)} does not suit {list(primal.shape)}"
        )


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """Return a tensor with these values and this tangent."""
    if (current := _level(level)) is None:
        raise RuntimeError("Trying to create a dual Tensor for forward AD but no level exists")
    require_tangent("make_dual", tensor, tangent)
    return current.dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Return a tensor's values, and its tangent or None."""
    if (current := _level(level)) is None:
        return UnpackedDualTensor(tensor, None)
    if (latest := outermost([tensor])) is not None and latest.depth > current.depth:
        raise NotImplementedError("unpack_dual: the tensor belongs to a vmap within the dual level")
    return UnpackedDualTensor(current.primal(tensor), current.tangent(tensor))


def _set_fwd_grad_enabled(mode: bool) -> contextlib.AbstractContextManager[None]:
    return paused(() if mode else modes.levels)
