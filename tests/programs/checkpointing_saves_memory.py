"""Checkpointed residual blocks hold one block's activations at a time. Without it these take 1,500 MiB."""

import ctypes
import resource

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

ctypes.CDLL(None).mallopt(-3, 1 << 20)  # Large blocks go back to the system, so the heap cannot fragment.
blocks = nn.ModuleList(nn.Sequential(nn.Linear(32, 2048), nn.GELU(), nn.Linear(2048, 32)) for _ in range(12))
optimizer, inputs = torch.optim.SGD(blocks.parameters(), 0.01), torch.randn(8192, 32)
start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for step in range(3):
    x = inputs
    for block in blocks:
        x = x + checkpoint(block, x, use_reentrant=False)
    x.pow(2).mean().backward()
    optimizer.step()
print("grew by under 600 MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start < 600 << 10)
