"""A mapped function runs once for the whole batch, so its state advances once and every row sees the same state."""

import torch
import torch.nn as nn
from torch.func import vmap

torch.manual_seed(0)
layer = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6))
with torch.no_grad():
    layer.parametrizations.weight.original.normal_()
print("equal rows", [f"{v:.4f}" for v in vmap(lambda row: layer(row).sum())(torch.ones(4, 6)).tolist()])
calls = torch.zeros(())


def warmed(row):
    calls.add_(1)
    return row * (calls / 10)


print("warm-up", [f"{v:.2f}" for v in vmap(warmed)(torch.ones(3)).tolist()], "calls", calls.item())
