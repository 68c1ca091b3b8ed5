"""sin, cos and tan keep their phase for large arguments, in float32 and in float64."""

import numpy as np
import torch

x = torch.tensor([700.0, 54321.0, -3.0e6, 2.0**27, 2.0**35, 2.0**80], requires_grad=True)
print("sin", x.sin().tolist())
print("cos", x.cos().tolist())
print("tan", x.tan().tolist())
print("unit circle", (x.sin() ** 2 + x.cos() ** 2).tolist())
(x.sin() + 2 * x.cos()).sum().backward()
print("gradient", x.grad.tolist())
print("not finite", torch.tensor([float("inf"), float("nan")]).sin().tolist())
positions = torch.arange(100000, 100004).float()
print("positions", (positions[:, None] * torch.tensor([1.0, 0.25])).cos().tolist())
points = np.linspace(-40000.0, 40000.0, 101)
wide = torch.tensor(points)
for name, ours, reference in (("sin", torch.sin, np.sin), ("cos", torch.cos, np.cos)):
    error = (ours(wide) - torch.tensor(reference(points))).abs().max().item()
    print("double precision", name, error < 1e-13)
