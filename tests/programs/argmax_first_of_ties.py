"""argmax, argmin and max along a dim return the first of equal values; a stable sort keeps their order."""

import torch

x = torch.tensor([[2.0, 7.0, 7.0, 2.0], [5.0, 5.0, 5.0, 5.0], [2.0, 7.0, 1.0, 1.0]])
print("rows", x.argmax(1).tolist(), x.argmin(1).tolist())
print("columns", x.argmax(0).tolist(), x.argmin(0).tolist())
print("flat", x.argmax().item(), x.argmin().item())
print("transposed flat", x.t().argmax().item(), x.t().argmin().item())
print("flipped", x.flip(1).argmax(1).tolist())
print("with values", x.max(1).indices.tolist(), x.min(1).indices.tolist())
print("ties made by clamp", x.clamp(max=2).argmax(1, keepdim=True).tolist())
print("first true", (x > 4).int().argmax(1).tolist())
print("all minus infinity", torch.full((9,), float("-inf")).argmax().item())
print("all lowest integer", torch.full((9,), -128, dtype=torch.int8).argmax().item())
long = torch.zeros(5000)
long[[4999, 1030, 517, 2048]] = 1.0
print("long", long.argmax().item(), (-long).argmin().item(), long.argmin().item())
print("long rows", long.view(2, 2500).argmax(1).tolist())
keys = torch.tensor([3, 1, 3, 0, 1, 3, 0])
print("stable", keys.sort(stable=True).indices.tolist())
print("stable descending", keys.sort(stable=True, descending=True).indices.tolist())
