"""Thousands of chained ops with no read between them evaluate, differentiate and free without recursion."""

import torch

x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
y = x
for _ in range(3000):
    y = y * 0.9995 + 0.001
y.sum().backward()
print("chain", y.tolist(), x.grad.tolist())
x.grad = None
y = x
for _ in range(200):
    y = (y + y.sin() * 0.01 + y) / 2
y.sum().backward()
print("value used three times per step", y.tolist(), x.grad.tolist())
view = torch.arange(6).view(2, 3)
for _ in range(2001):
    view = view.t()[None][0]
print("views", view.tolist())
terms = [torch.tensor(float(i % 7)) for i in range(1500)]
print("many inputs", sum(terms).item(), torch.stack(terms).mean().item())
dropped = x
for _ in range(20000):
    dropped = dropped.cos()
del dropped
print("dropped unread", (x + 1).tolist())
