"""An in-place update computed from other positions of the same tensor reads only the old values."""

import torch

x = torch.arange(1.0, 7.0)
x[1:] = x[:-1].clone()
print("shift right", x.tolist())
x[2:] = x[:-2] * 1
print("shift through a product", x.tolist())
x += x.flip(0)
print("add mirror", x.tolist())
x = torch.arange(1.0, 7.0)
x.copy_(x.roll(2))
print("roll", x.tolist())
x -= x.mean()
x /= x.abs().max()
print("normalise", x.tolist())
m = torch.arange(9.0).view(3, 3)
m.copy_(m.t() + 0)
print("transpose", m.tolist())
m -= m[0].clone()
m[:] = m @ m
print("square", m.tolist())
window = torch.zeros(4)
for step in range(1, 7):
    window[:] = torch.cat([torch.tensor([float(step)]), window[:-1]])
print("sliding window", window.tolist())
heat = torch.tensor([0.0, 0.0, 16.0, 0.0, 0.0, 0.0])
for _ in range(3):
    heat[1:-1] = (heat[:-2] + heat[2:]) / 2
print("stencil", heat.tolist())
big = torch.arange(200_000)
big[3:] = big[:-3].clone()
print("large shift", big[:5].tolist(), torch.equal(big[3:], torch.arange(199_997)))
