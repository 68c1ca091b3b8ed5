"""Draws from a Mersenne Twister's state, in generated code."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable

from braze.backends.llvm import compiler
from braze.backends.llvm.routines import draws, twister
from braze.backends.llvm.target import host_target
from braze.runtime import locks

record = struct.Struct(draws.RECORD).pack


@functools.cache
def _twister() -> compiler.Loaded:
    return compiler.load(twister.library(host_target()), host_target(), ["twist", "words"], {})


@functools.cache
def routine(name: str) -> Callable[[bytes], None]:
    """Return a function of a `record`. It keeps Python's lock, so that threads may share a generator."""
    with locks.compiling():
        code = compiler.load(
            draws.library(host_target(), name), host_target(), ["draw"], _twister().addresses
        )
    function = ctypes.PYFUNCTYPE(None)(code.addresses["draw"])
    function.code = code  # type: ignore[attr-defined]
    return function
