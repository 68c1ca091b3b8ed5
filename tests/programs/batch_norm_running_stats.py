"""Every training forward updates the running statistics exactly once, even if its output is never read."""

import numpy as np
import torch
import torch.nn as nn

batches = torch.tensor(np.random.RandomState(5).randn(4, 6, 2).astype(np.float32)) * 2 + 3


def report(label, layer):
    print(label, layer.running_mean.tolist(), layer.running_var.tolist(), layer.num_batches_tracked.item())


norm = nn.BatchNorm1d(2, momentum=0.25)
norm(batches[0])
report("output dropped", norm)
earlier = norm.running_mean.clone()
out = norm(batches[1])
(out**3).sum().backward()
print("read twice", out[0].tolist(), out.max().item(), "gradient", norm.weight.grad.tolist())
report("after backward", norm)
with torch.no_grad():
    norm(batches[2])
    norm(batches[2])
report("same batch twice", norm)
print("earlier copy", earlier.tolist())
norm.eval()
x = batches[3].clone().requires_grad_()
norm(x).sum().backward()
pending = norm(batches[3])
report("eval changes nothing", norm)
norm.train()
norm(batches[0] * 10)
print("eval output read late", pending[0].tolist(), "gradient", x.grad[0].tolist())
average = nn.BatchNorm2d(2, momentum=None)
for batch in batches:
    average(batch.view(1, 2, 3, 2))
report("cumulative", average)
