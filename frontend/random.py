"""Seeding and saving the default generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from braze.core.tensor.devices import device_name
from braze.ops.random.generators import default_generator, forked, manual_seed, seed

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

initial_seed = default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str | None = None) -> Iterator[None]:
    """Put the generators of the CPU and of these GPUs, by default all, back as they were after the block."""
    if device_type not in (None, "cuda"):
        devices = ()
    if not enabled:
        yield
        return
    with forked(None if devices is None else ["cpu", *map(device_name, devices)]):
        yield
