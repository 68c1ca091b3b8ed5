"""Long float32 sums do not drift or stall, whichever axis is reduced and whatever is fused into them."""

import numpy as np
import torch

n = 3_000_000
tenth = torch.full((n,), 0.1)
print("sum", tenth.sum().item(), "mean", tenth.mean().item())
x = torch.tensor(np.random.RandomState(1).uniform(0.7, 0.71, n).astype(np.float32))
print("data sum", x.sum().item())
print("fused mean", (x * x + 1).mean().item())
print("rows", x.view(3, -1).sum(1).tolist())
print("columns", x.view(-1, 3).mean(0).tolist())
print("strided", x[::2].sum().item())
print("outer axes", x.view(1000, 2, 1500).mean((0, 2)).tolist())
print("past the last exact integer", torch.ones(1, 1).expand(5000, 4000).sum().item())
print("count is exact", (x > 0).sum().item() == n)
bias = torch.zeros(2, requires_grad=True)
((x.view(-1, 2) + bias) * 0.1).sum().backward()
print("broadcast gradient", bias.grad.tolist())
