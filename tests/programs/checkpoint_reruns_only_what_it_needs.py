"""Recomputing a checkpointed block stops at the last saved tensor, so bookkeeping after it happens once."""

import torch
import torch.nn as nn
from torch.utils.checkpoint import checkpoint


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 3)
        self.register_buffer("load", torch.zeros(3))

    def forward(self, x):
        weights = self.score(x).softmax(-1)
        self.load += weights.detach().sum(0)
        return weights


torch.manual_seed(0)
router, captured = Router(), []
router.register_forward_hook(lambda module, arguments, output: captured.append(output.detach()))
for step in range(2):
    checkpoint(router, torch.randn(5, 4), use_reentrant=False)[:, 0].sum().backward()
    print(f"rows counted {router.load.sum().item():.2f}", "outputs captured", len(captured))
