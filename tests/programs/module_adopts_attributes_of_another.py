"""A layer that takes over another's attributes computes with the parameters that it lists and saves."""

import torch
import torch.nn as nn


class Scaled(nn.Linear):
    def __init__(self, layer):
        self.__dict__.update(layer.__dict__)

    def forward(self, x):
        return super().forward(x) * 2


torch.manual_seed(0)
layer, x = Scaled(nn.Linear(2, 1)), torch.ones(2)
print("adopted", f"{layer(x).item():.4f}")
layer.weight = nn.Parameter(torch.tensor([[1.0, 2.0]]))
layer.load_state_dict({"bias": torch.tensor([0.5])}, strict=False, assign=True)
print("saved", {name: value.tolist() for name, value in layer.state_dict().items()})
print("computed", f"{layer(x).item():.4f}")
