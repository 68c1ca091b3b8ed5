"""Random draws under vmap follow the seed, one draw for the whole batch, and can be shared by all rows."""

import torch
import torch.nn.functional as F
from torch.func import vmap

torch.manual_seed(0)
noisy = vmap(lambda row: F.dropout(row, 0.5) + torch.randn(()), randomness="different")(torch.ones(2, 4))
print("different", [f"{v:.4f}" for v in noisy.flatten().tolist()])
shared = vmap(lambda row: row + torch.rand(2), randomness="same")(torch.zeros(3, 2))
print("same", [f"{v:.4f}" for v in shared.flatten().tolist()])
