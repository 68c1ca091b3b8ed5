"""A forward-mode derivative of where takes only the selected branch, even if the other is not finite."""

import torch
from torch.func import jacfwd, jvp

x = torch.tensor([-1.0, 0.0, 4.0])
functions = {
    "root": lambda t: torch.where(t > 0, t.sqrt(), t * 2),
    "sinc": lambda t: torch.where(t == 0, 1.0, t.sin() / t),
    "entropy": lambda t: (t * t.log()).masked_fill(t <= 0, 0.0),
}
for name, function in functions.items():
    print(name, "jvp", [f"{v + 0:.4f}" for v in jvp(function, (x,), (torch.ones(3),))[1].tolist()])
    print(name, "jacobian total", f"{jacfwd(function)(x).sum().item():.4f}")
