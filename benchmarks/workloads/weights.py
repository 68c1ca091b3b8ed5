"""Seeded weights that are the same in every library."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def seeded(torch: Any, model: Any, device: str) -> Any:
    """Fill a model's parameters and statistics with values of a realistic size, and move it to the device."""
    random = np.random.default_rng(1)
    state = model.state_dict()
    for name, tensor in state.items():
        if not tensor.is_floating_point():
            # A model that was built on the meta device has no counters either.
            state[name] = torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor
            continue
        values = random.random(tuple(tensor.shape), dtype=np.float32)
        values -= 0.5
        if tensor.ndim > 1:
            values *= 2 / math.sqrt(math.prod(tensor.shape[1:]))
        elif name.endswith(("weight", "running_var")):
            values += 1
        else:
            values *= 0.2
        state[name] = torch.tensor(values)
    model.load_state_dict(state, assign=True)
    return model.to(device)


def for_inference(torch: Any, make: Callable[[], Any], device: str) -> Any:
    """Built with no weights of its own, so that loading never holds two sets and hides the steps' peak."""
    with torch.device("meta"):
        model = make()
    return seeded(torch, model, device).eval()
