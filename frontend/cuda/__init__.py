"""NVIDIA GPUs. Importing this loads neither Triton nor the driver; the first use does."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from braze.ops.random import generators
from braze.compat.spellings import supplied
from braze.cuda.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
)
from braze.cuda.memory import *
from braze.cuda.memory import mem_get_info as mem_get_info
from braze.cuda.selection import executor_of, name_of
from braze.core.tensor.devices import DeviceLike, current
from braze.ops.conversion_types import LEGACY_TYPES
from braze.runtime import realize
from braze.runtime.callers import own_frames
from braze.runtime.cuda import driver
from braze.runtime.cuda.executor import opened
from braze.runtime.memory import OutOfMemoryError as OutOfMemoryError
from braze.core.tensor.tensors import Tensor

globals().update({name.removeprefix("cuda."): kind for name, kind in LEGACY_TYPES.items() if "." in name})


@functools.cache
def _usable_count() -> int:
    try:
        driver.identified(0)
    except RuntimeError as error:
        if isinstance(error, (driver.Unusable, driver.DriverError)):
            warnings.warn(f"CUDA is not available: {error}", stacklevel=len(list(own_frames())) + 1)
        return 0
    return driver.device_count()


def device_count() -> int:
    """Count the GPUs. If the first is too old, or its driver is, warn once and count none."""
    return _usable_count()


def is_available() -> bool:
    """Say whether there is a GPU that braze can use."""
    return device_count() > 0


def current_device() -> int:
    """Return the index of this thread's GPU."""
    return executor_of(None).gpu.index


def set_device(device: DeviceLike) -> None:
    """None or a negative index, which scripts use to mean the CPU, changes nothing."""
    if device is not None and not (isinstance(device, int) and device < 0):
        current.cuda_index = executor_of(device).gpu.index


@contextlib.contextmanager
def device(device: DeviceLike) -> Iterator[None]:
    """Choose a GPU within a block."""
    before = current.cuda_index
    set_device(device)
    try:
        yield
    finally:
        current.cuda_index = before


def synchronize(device: DeviceLike = None) -> None:
    """Start this thread's pending work, and wait for the GPU to finish."""
    executor = executor_of(device)
    realize.settle()
    executor.synchronize()


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    """Return a GPU's name, capability, memory and processors."""
    gpu = executor_of(device).gpu
    major, minor = divmod(gpu.capability, 10)
    return DeviceProperties(gpu.name, major, minor, mem_get_info(device)[1], gpu.multiprocessors)


def get_device_name(device: DeviceLike = None) -> str:
    """Return a GPU's model."""
    return executor_of(device).gpu.name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """Return a GPU's compute capability, as (major, minor)."""
    return divmod(executor_of(device).gpu.capability, 10)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every GPU that braze runs on has bfloat16."""
    return is_available()


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator. As in PyTorch, this does nothing if there is no GPU."""
    if is_available():
        generators.generator_for(name_of(None)).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seed every GPU's generator."""
    for index in range(device_count()):
        generators.generator_for(name_of(index)).manual_seed(seed)


def initial_seed() -> int:
    """Return the seed of this thread's GPU."""
    return generators.generator_for(name_of(None)).initial_seed()


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """Return the state of a GPU's generator, as bytes in a tensor."""
    return generators.generator_for(name_of(device)).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    """Restore what `get_rng_state` gave."""
    generators.generator_for(name_of(device)).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """Return the state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore what `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def seed() -> None:
    """Seed the current GPU's generator at random."""
    manual_seed(generators.Generator().seed())


def seed_all() -> None:
    """Give every GPU's generator one random seed."""
    manual_seed_all(generators.Generator().seed())


def init() -> None:
    """Open this thread's GPU now, and not at its first use."""
    executor_of(None)


def is_initialized() -> bool:
    """Say whether a GPU has been used."""
    return bool(opened)


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return tuple(generators.generator_for(name_of(index)) for index in range(device_count()))
    return supplied(__name__, name)
