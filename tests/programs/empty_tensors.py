"""A reduction over no elements gives its identity or raises, and empty tensors pass through ops and autograd."""

import torch
import torch.nn.functional as F

e = torch.zeros(0, 3)
print("sum", e.sum().item(), e.sum(0).tolist(), e.sum(1).tolist())
print("prod", e.prod(0).tolist(), "mean", e.mean().item())
print("all", (e > 0).all().item(), "any", (e > 0).any().item())
print("sum of shifted", (e + 5).exp().sum().item())
print("matmul", (torch.ones(2, 0) @ e).tolist())
print("broadcast", list((e + torch.ones(1, 3)).shape), list(e.t().shape))
print("max along the full axis", list(e.amax(1).shape))
print("cat", torch.cat([e, torch.ones(1, 3), e]).tolist())
x = torch.arange(4.0, requires_grad=True)
print("slices", x[3:1].tolist(), x[9:].tolist(), x[x > 9].tolist())
(x[x > 9].sum() + x[2:2].sum()).backward()
print("gradient", x.grad.tolist())
w = torch.ones(2, 3, requires_grad=True)
F.linear(e, w).sum().backward()
print("empty batch gradient", w.grad.tolist())
for name, op in (("max", e.max), ("argmax", e.argmax), ("ambiguous shape", lambda: e.reshape(0, -1))):
    try:
        print(name, op().tolist())
    except Exception as error:
        print(name, type(error).__name__)
