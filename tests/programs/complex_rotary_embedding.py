"""Rotating pairs of features as complex numbers keeps their length and has a gradient."""

import torch

torch.manual_seed(0)
x = torch.randn(5, 8, requires_grad=True)
angles = torch.outer(torch.arange(5.0), 100.0 ** (-torch.arange(4) / 4))
turned = torch.view_as_real(
    torch.view_as_complex(x.view(5, 4, 2)) * torch.polar(torch.ones_like(angles), angles)
).flatten(1)
turned[:, 0].sum().backward()
print("lengths kept", torch.allclose(turned.norm(dim=1), x.norm(dim=1)))
print("last row", [f"{v:.4f}" for v in turned[-1].tolist()])
print("gradient", [f"{v:.4f}" for v in x.grad[:, 1].tolist()])
