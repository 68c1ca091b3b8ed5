"""Running a plan's NumPy steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.ir.evaluator import run_host
from braze.ir.kernel import HostStep
from braze.ir.symbolic import evaluate
from braze.runtime import memory
from braze.runtime.frames import Frame
from braze.runtime.settings import counters


def read_host_memory(address: int, size: int) -> NDArray[np.uint8]:
    return np.asarray(memory.ArrayOwner(address, size, None))


def write_host_memory(address: int, content: NDArray[np.uint8]) -> None:
    read_host_memory(address, content.size)[:] = content


def run_host_step(
    step: HostStep,
    layout: Frame,
    frame: bytes,
    read: Callable[[int, int], NDArray[np.uint8]] = read_host_memory,
    write: Callable[[int, NDArray[np.uint8]], None] = write_host_memory,
) -> None:
    arrays: list[Any] = []
    for operand, storage in zip(step.node.operands, step.reads):
        content = read(layout.address(frame, storage), evaluate(storage.nbytes, layout.sizes))
        content.flags.writeable = False
        arrays.append(
            content.view(storage.dtype.numpy).reshape([evaluate(n, layout.sizes) for n in operand.shape])
        )
    counters.host_calls += 1
    for result, storage in zip(run_host(step.node, arrays), step.writes, strict=True):
        flat = np.ascontiguousarray(result, storage.dtype.numpy).reshape(evaluate(storage.size, layout.sizes))
        write(layout.address(frame, storage), flat.view(np.uint8))
