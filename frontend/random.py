"""Seeding and saving the default generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from braze.generators import default_generator, generator_for, manual_seed, seed

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

initial_seed = default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """Put the generators of the CPU and of these CUDA devices back as they were, when the block ends."""
    names = ["cpu", *(f"cuda:{getattr(device, 'index', device) or 0}" for device in devices or ())]
    states = {generator: generator.get_state() for generator in map(generator_for, names) if enabled}
    try:
        yield
    finally:
        for generator, state in states.items():
            generator.set_state(state)
