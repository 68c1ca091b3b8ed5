"""Parametrized weights are recomputed from their originals through training, caching, copying and removal."""

import copy

import torch
import torch.nn as nn
from torch.nn.utils import parametrizations, parametrize


class Symmetric(nn.Module):
    def forward(self, w):
        return w.triu() + w.triu(1).T

    def right_inverse(self, w):
        return w.triu()


wrappers = {
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "older spectral norm": nn.utils.spectral_norm,
    "symmetric": lambda m: parametrize.register_parametrization(m, "weight", Symmetric()),
}
for name, wrap in wrappers.items():
    torch.manual_seed(0)
    layer = wrap(nn.Linear(4, 4))
    x = torch.randn(5, 4)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for step in range(3):
        optimizer.zero_grad()
        with parametrize.cached():
            loss = (layer(layer(x)) - x).square().mean()
        loss.backward()
        optimizer.step()
    other = wrap(nn.Linear(4, 4)).eval()
    other.load_state_dict(layer.eval().state_dict())
    print(
        name,
        sorted(layer.state_dict()),
        f"{loss.item():.4f} {layer(x).sum().item():.4f} {other(x).sum().item():.4f}",
    )
    if parametrize.is_parametrized(layer):
        twin = copy.deepcopy(layer)
        print(name, "copied", f"{twin(x).sum().item():.4f}")
        parametrize.remove_parametrizations(layer, "weight")
        print(name, "removed", type(layer).__name__, f"{layer(x).sum().item():.4f}")
