"""Gradients add up in place over many backward calls with no read between them, until they are cleared."""

import numpy as np
import torch

random = np.random.RandomState(3)
inputs = torch.tensor(random.randn(256, 3).astype(np.float32))
targets = inputs @ torch.tensor([1.0, -2.0, 0.5]) + 0.3
w = torch.zeros(3, requires_grad=True)


def error(rows):
    return ((inputs[rows] @ w - targets[rows]) ** 2).sum() / 256


print("whole batch", torch.autograd.grad(error(slice(None)), w)[0].tolist(), w.grad is None)
for start in range(0, 256, 2):
    error(slice(start, start + 2)).backward()
print("many small batches", w.grad.tolist())
alias, snapshot = w.grad, w.grad.clone()
w.sum().backward()
print("alias moved by", (alias - snapshot).tolist())
w.grad.zero_()
print("alias cleared", alias.tolist(), "snapshot kept", snapshot.tolist())
optimizer = torch.optim.SGD([w], lr=0.5)
losses = []
for step in range(8):
    loss = error(slice(32 * step, 32 * step + 32))
    loss.backward()
    losses.append(loss.detach())
    if step % 4 == 3:
        optimizer.step()
        optimizer.zero_grad()
print("losses", torch.stack(losses).tolist())
print("weights", w.tolist(), "cleared", w.grad is None)
