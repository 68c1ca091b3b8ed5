"""Seeded weights that are the same in every library."""

import math
from typing import Any

import numpy as np


def seeded(torch: Any, model: Any, device: str) -> Any:
    """Fill a model's parameters and statistics with values of a realistic size, and move it to the device."""
    random = np.random.default_rng(1)
    state = model.state_dict()
    for name, tensor in state.items():
        if not tensor.is_floating_point():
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
