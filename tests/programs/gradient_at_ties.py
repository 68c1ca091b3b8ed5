"""At a tie, amax and maximum share the gradient evenly while max along a dim sends it to one index."""

import torch
import torch.nn.functional as F


def grad(label, function, values):
    x = torch.tensor(values, requires_grad=True)
    function(x).sum().backward()
    print(label, x.grad.tolist())


tied = [[4.0, 1.0, 4.0], [1.0, 4.0, 1.0]]
grad("max of all", lambda x: x.max(), tied)
grad("min of all", lambda x: x.min(), tied)
grad("amax", lambda x: x.amax(1), tied)
grad("amin", lambda x: x.amin(1), tied)
grad("max along rows", lambda x: x.max(1).values, tied)
grad("min along rows", lambda x: x.min(1).values, tied)
grad("stable sort", lambda x: x.sort(dim=1, stable=True).values * torch.tensor([1.0, 2.0, 3.0]), tied)
grad("max of a computed value", lambda x: (x * 0.1).exp().amax(1), tied)
line = [-1.0, 0.0, 1.0]
grad("maximum", lambda x: torch.maximum(x, torch.zeros(3)), line)
grad("minimum of mirror", lambda x: torch.minimum(x, 2 * x.flip(0)), line)
grad("maximum with itself", lambda x: torch.maximum(x, x), line)
grad("relu", F.relu, line)
grad("abs", torch.abs, line)
image = torch.ones(1, 1, 2, 4, requires_grad=True)
F.max_pool2d(image, 2).sum().backward()
print("pooling picks one cell per window", (image.grad != 0).sum().item(), image.grad.sum().item())
