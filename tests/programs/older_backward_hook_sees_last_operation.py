"""The older backward hook receives the gradients of the inputs of a module's last operation."""

import warnings

import torch
import torch.nn as nn

warnings.simplefilter("ignore")
torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Sequential(nn.Tanh(), nn.Sigmoid()))
seen = {}
for name, layer in ("convolution", net[0]), ("block", net[1]):
    layer.register_backward_hook(
        lambda m, grad_input, grad_output, name=name: seen.update({name: grad_input})
    )
net(torch.randn(1, 1, 3, 3)).sum().backward()
for name, gradients in seen.items():
    print(name, [g if g is None else f"{g.sum().item():.4f}" for g in gradients])
