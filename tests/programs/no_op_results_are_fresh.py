"""An op that changes no value still returns new memory, and two equal expressions are two tensors."""

import torch
import torch.nn.functional as F

ops = {
    "plus zero": lambda t: t + 0,
    "times one": lambda t: t * 1,
    "over one": lambda t: t / 1.0,
    "first power": lambda t: t**1,
    "double negation": lambda t: -(-t),
    "cast and back": lambda t: t.double().float(),
    "cat of one": lambda t: torch.cat([t]),
    "repeat once": lambda t: t.repeat(1),
    "pad nothing": lambda t: F.pad(t, (0, 0)),
    "flip twice": lambda t: t.flip(0).flip(0),
    "sum of one row": lambda t: t[None].sum(0),
}
for name, op in ops.items():
    x = torch.tensor([1.0, 2.0])
    y = op(x)
    y += 10
    x[0] = -1.0
    print(name, x.tolist(), y.tolist())
first, second = x * 3, x * 3
first.zero_()
print("same expression", first.tolist(), second.tolist(), (x * 3).tolist())
a, b = torch.zeros(2), torch.zeros(2)
a[1] = 4.0
print("same constant", a.tolist(), b.tolist(), torch.zeros(2).tolist())
p, q = torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
((p + q) * b.exp()).sum().backward()
p.grad.mul_(5)
print("same gradient", p.grad.tolist(), q.grad.tolist())
