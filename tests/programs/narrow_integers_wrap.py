"""Each integer result wraps to its own dtype before the next op sees it; sums widen to int64."""

import torch

u = torch.tensor([0, 3, 130, 255], dtype=torch.uint8)
print("add", (u + 200).tolist())
print("subtract", (u - 4).tolist())
print("negate then widen", ((-u) + torch.full((4,), 0.5)).tolist())
print("midpoint", ((u + u) // 2).tolist())
print("square then float", (u * u).float().tolist())
print("successor is larger", (u + 1 > u).tolist())
print("invert", (~u).tolist())
print("shift out and back", ((u << 2) >> 2).tolist())
print("sum", u.sum().item(), u.sum().dtype)
print("running sum", u.cumsum(0).tolist())
s = torch.tensor([-128, -1, 90, 127], dtype=torch.int8)
print("signed double", (s * 2).long().tolist())
print("mixed signs", (u + s).tolist(), (u + s).dtype)
print("signed to unsigned", s.to(torch.uint8).tolist())
wide = torch.tensor([300, -200, 256, 70000])
print("narrow and back", wide.to(torch.uint8).long().tolist(), wide.to(torch.int16).long().tolist())
flags = torch.tensor([True, True, False])
print("bool add", (flags + flags).long().tolist(), "bool sum", flags.sum().item())
constant = torch.tensor(250, dtype=torch.uint8)
print("constant", ((constant + 10) * 1.5).item())
u += 100
print("in place", u.tolist())
