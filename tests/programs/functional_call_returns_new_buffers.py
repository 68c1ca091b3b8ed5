"""A buffer that a module reassigns under functional_call comes back in the caller's dictionary."""

import torch
import torch.nn as nn
from torch.func import functional_call


class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(2))

    def forward(self, x):
        self.mean = 0.5 * self.mean + 0.5 * x.mean(0)
        return x - self.mean


layer, state = Centre(), {"mean": torch.zeros(2)}
for step in range(3):
    out = functional_call(layer, state, torch.tensor([[2.0, 4.0], [6.0, 12.0]]))
    print(out[0].tolist(), "state", state["mean"].tolist(), "module", layer.mean.tolist())
