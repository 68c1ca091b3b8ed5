"""Long draws from one of NumPy's Mersenne Twisters, in generated code that is ten times as quick."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from braze.backends.llvm import compiler, twister
from braze.backends.llvm.target import host_target
from braze.runtime import realize


@functools.cache
def _code() -> compiler.Loaded:
    with realize.lock:
        return compiler.load(twister.library(host_target()), host_target(), ["words", "below"], {})


def draw(stream: Any, routine: str, address: int, count: int, *parameters: int) -> None:
    """Write `count` results of "words" or "below" at `address`, and move `stream` past the words used."""
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (5 + len(parameters)))(_code().addresses[routine])
    with stream.lock:
        state = stream.state
        key = np.array(state["state"]["key"], np.uint32)
        position = function(key.ctypes.data, state["state"]["pos"], address, count, *parameters)
        stream.state = state | {"state": {"key": key, "pos": position}}
