"""A checkpointed block replays its random draws and precision, and leaves the generator where it was."""

import torch
import torch.nn as nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

for half in False, True:
    results = {}
    for style in "plain", "reentrant", "modern", "nested", "sequential":
        torch.manual_seed(0)
        block = nn.Sequential(
            nn.Linear(8, 8), nn.Dropout(0.4), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 8), nn.Dropout(0.2)
        )
        x = torch.randn(16, 8, requires_grad=True)
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=half):
            if style == "plain":
                out = block(x)
            elif style == "nested":
                out = checkpoint(
                    lambda t: block[3:](checkpoint(block[:3], t, use_reentrant=False)), x, use_reentrant=False
                )
            elif style == "sequential":
                out = checkpoint_sequential(block, 2, x, use_reentrant=False)
            else:
                out = checkpoint(block, x, use_reentrant=style == "reentrant")
        between = torch.rand(1).item()
        out.float().square().mean().backward()
        results[style] = x.grad
        same = torch.allclose(x.grad, results["plain"], atol=2e-3 if half else 1e-6)
        print(
            style,
            out.dtype,
            same,
            int((out == 0).sum()),
            block[2].num_batches_tracked.item(),
            between,
            torch.rand(1).item(),
        )
