"""A loop that keeps a small clone of each activation does not keep the activations."""

import ctypes
import resource

import torch

ctypes.CDLL(None).mallopt(-3, 1 << 20)  # Large blocks go back to the system, so the heap cannot fragment.
layer, batch, features = torch.nn.Linear(16, 256), torch.randn(32, 128, 16), []
start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with torch.no_grad():
    for step in range(400):
        hidden = layer(batch + step)
        features.append(hidden[:, 0].clone())
        hidden.mean().item()
print("grew by under 500 MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start < 500 << 10)
