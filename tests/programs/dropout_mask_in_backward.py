"""Backward uses the very random values the forward used, whatever is drawn or seeded in between."""

import torch
import torch.nn.functional as F

torch.manual_seed(2)
x = torch.ones(40, 50, requires_grad=True)
y = F.dropout(x, 0.5)
torch.manual_seed(3)
torch.rand(100)
y.sum().backward(retain_graph=True)
print("gradient read first", x.grad.tolist() == y.tolist())
print(
    "values", sorted(set(y.flatten().tolist())), "about half kept", 0.4 < (y > 0).float().mean().item() < 0.6
)
y.sum().backward()
print("second backward", torch.equal(x.grad, 2 * y))
x.grad = None
a, b = F.dropout(x, 0.5), F.dropout(x, 0.5)
(a + 10 * b).sum().backward()
print("two masks", not torch.equal(a, b), torch.equal(x.grad, a + 10 * b))
x.grad = None
turned = F.dropout(F.dropout(x, 0.75).t().contiguous(), 0.5)
turned.sum().backward()
print("through a transpose", torch.equal(x.grad, turned.t()))
x.grad = None
rows = F.dropout(x, 0.5).sum(1)
rows.sum().backward()
print("mask never read", torch.equal(x.grad.sum(1), rows))
scale = torch.ones(500, requires_grad=True)
sample = scale * torch.randn(500)
sample.sum().backward()
print("noise", torch.equal(scale.grad, sample))
print(
    "limits",
    F.dropout(x, 0.0).sum().item(),
    F.dropout(x, 1.0).sum().item(),
    F.dropout(x, 0.5, False).sum().item(),
)
