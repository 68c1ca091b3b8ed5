"""A reentrant checkpoint runs first without gradients, so a side loss kept from that pass is a constant."""

import torch
import torch.nn as nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
layer, side, modes = nn.Linear(3, 3), [], []


def block(x):
    modes.append(torch.is_grad_enabled())
    hidden = layer(x)
    side.append(hidden.square().sum())
    return hidden.tanh()


out = checkpoint(block, torch.randn(4, 3, requires_grad=True), use_reentrant=True)
(out.sum() + side[0]).backward()
print("gradient mode in each pass", modes)
print("gradient", f"{layer.weight.grad.norm().item():.4f}")
