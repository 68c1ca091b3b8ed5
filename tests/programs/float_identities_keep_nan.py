"""Identities of real numbers (x*0, x-x, x/x, x==x) must not hide NaN or infinity, nor create them in padding."""

import torch
import torch.nn.functional as F

inf, nan = float("inf"), float("nan")
x = torch.tensor([3.0, 0.0, inf, -inf, nan])
print("times zero", (x * 0 + 1).tolist())
print("times zeros tensor", (torch.zeros(5) * x + 1).tolist())
print("minus itself", (x - x).tolist())
print("over itself", (x / x).tolist())
print("zero over x", (torch.zeros(5) / x + 1).tolist())
print("equals itself", (x == x).tolist(), (x != x).tolist())
print("not less versus at least", (~(x < 1)).tolist(), (x >= 1).tolist())
keep = torch.tensor([True, True, False, False, False])
print("mask by product", (x * keep).sum().item())
print("mask by where", torch.where(keep, x, 0.0).sum().item())
print("mask by fill", x.masked_fill(~keep, 0.0).sum().item())
print("zero matrix product", (torch.zeros(2, 5) @ x).tolist())
y = torch.tensor([0.5, 2.0])
print("pad after reciprocal", F.pad(1 / y, (1, 1)).tolist())
print("pad after log", F.pad(y.log(), (1, 0)).tolist())
print("pad after exp", F.pad(y.exp(), (0, 2)).sum().item())
print("reciprocal after pad", (1 / F.pad(y, (1, 0))).tolist())
