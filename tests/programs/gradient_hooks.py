"""A tensor hook runs once per backward, on the summed gradient, and what it returns flows onward."""

import torch

x = torch.tensor([1.0, -2.0], requires_grad=True)
seen = []
hidden = x * 3
hidden.register_hook(lambda g: seen.append(g.clone()))
(hidden * hidden + hidden).sum().backward()
print("calls", len(seen), "saw", seen[0].tolist(), "leaf", x.grad.tolist())
x.grad = None
hidden = x + 0
hidden.register_hook(lambda g: g + 1)
hidden.register_hook(lambda g: g * 10)
(hidden * 2 + x).sum().backward()
print("hooks chain in order", x.grad.tolist())
x.grad = None
hidden, twin = x.exp(), x.exp()
hidden.retain_grad()
twin.register_hook(lambda g: g * 0)
(hidden * 4 + twin * 5).sum().backward()
print("retained", hidden.grad.tolist(), "leaf", x.grad.tolist())
x.grad = None
handle = x.register_hook(lambda g: g.clamp(-1.5, 1.5))
for _ in range(2):
    (x * x).sum().backward()
print("leaf hook sees each new gradient", x.grad.tolist())
handle.remove()
(x * x).sum().backward()
print("removed", x.grad.tolist())
ignored = x * 7
ignored.register_hook(lambda g: seen.append(g))
x.sum().backward()
print("hook off the path did not run", len(seen))
