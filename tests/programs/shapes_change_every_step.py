"""The same code gives right answers as sizes change on every call, through one, zero and sizes set by data."""

import numpy as np
import torch

random = np.random.RandomState(8)
tokens = torch.tensor(random.randn(80, 4).astype(np.float32))
cache, outputs = torch.zeros(0, 4), []
for token in tokens:
    cache = torch.cat([cache, token[None]])
    outputs.append(((cache @ token / 2).softmax(0) @ cache).square().sum().item())
print("growing cache", outputs[:3], sum(outputs))
w = torch.tensor([0.5, -1.0, 0.25, 2.0], requires_grad=True)
for size in (16, 1, 17, 4, 0, 33, 16):
    w.grad = None
    loss = (tokens[:size] * w).tanh().square().sum() / max(size, 1)
    loss.backward()
    print("batch", size, loss.item(), w.grad.abs().sum().item())
alive, history = tokens[:, 0].abs(), []
while alive.numel():
    alive = alive[alive > 0.2] - 0.2
    history.append(len(alive))
print("shrinking selection", history)
for shape in ((2, 6), (6, 2), (1, 12), (12, 1), (3, 4)):
    grid = torch.arange(12.0).view(shape)
    print("same count", list(shape), (grid - grid.mean(0)).abs().sum().item())
print("distinct", [torch.unique(torch.arange(20) ** 2 % m).numel() for m in range(1, 12)])
