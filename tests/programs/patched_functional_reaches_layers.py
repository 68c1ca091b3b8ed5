"""Layers look their operation up in torch.nn.functional at each call, so a replacement there takes effect."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 2, 2), nn.ReLU(), nn.Flatten(), nn.Dropout(0.5), nn.Linear(8, 1)).eval()
x = torch.randn(1, 1, 3, 3)
replacements = {
    "linear": lambda old: lambda x, w, *rest: old(x, w.sign(), *rest),
    "conv2d": lambda old: lambda x, w, *rest, **options: old(x, w.sign(), *rest, **options),
    "relu": lambda old: lambda x, inplace=False: F.softplus(x),
    "dropout": lambda old: lambda x, p, training, inplace: old(x, p, True, inplace),
}
print("unpatched", f"{net(x).item():.4f}")
for name, replace in replacements.items():
    original = getattr(F, name)
    setattr(F, name, replace(original))
    print(name, f"{net(x).item():.4f}")
    setattr(F, name, original)
