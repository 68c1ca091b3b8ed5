"""Variance and normalisation do not cancel away when the mean is large beside the spread."""

import torch
import torch.nn.functional as F

spread = torch.tensor([[-3.0, -1.0, 0.0, 4.0], [2.0, -2.0, 6.0, -6.0]])


def near(got, want):
    return (got - want).abs().max().item() < 2e-2


for offset in (0.0, 4096.0, 30000.0):
    x = spread + offset
    print("offset", offset, "var", x.var(1).tolist(), "biased", x.var(1, correction=0).tolist())
    print("std", x.std(1).tolist(), "columns", x.var(0).tolist())
    unit = spread / (spread.pow(2).mean(1, keepdim=True) + 1e-5).sqrt()
    print("layer norm", near(F.layer_norm(x, (4,)), unit))
    print("group norm", near(F.group_norm(x[:, :, None], 1)[:, :, 0], unit))
    print("batch norm", near(F.batch_norm(x.t(), None, None, training=True), unit.t()))
flat = torch.full((64,), 8191.5)
print("constant", flat.var().item(), flat.std().item())
leaf = (spread[0] + 30000.0).requires_grad_()
leaf.var().backward()
print("gradient", leaf.grad.tolist())
