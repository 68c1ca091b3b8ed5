"""A module cloned by copying its attribute tables uses the tensors put in them, and leaves the original alone."""

import torch
import torch.nn as nn


def fast_weights(module):
    twin = module.__new__(type(module))
    twin.__dict__ = module.__dict__.copy()
    twin._parameters = {name: p if p is None else p * 2 for name, p in module._parameters.items()}
    twin._modules = {name: fast_weights(child) for name, child in module._modules.items()}
    return twin


torch.manual_seed(0)
net, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)), torch.ones(1, 2)
print("before", f"{net(x).item():.4f}", len(list(net.parameters())))
twin = fast_weights(net)
print("twin", f"{twin(x).item():.4f}")
print("after", len(list(net.parameters())), len(net))
print("value", f"{net(x).item():.4f}")
