"""A handler around a lookup catches a bad computed index, so the fallback runs and later work is untouched."""

import torch
import torch.nn as nn

torch.manual_seed(0)
table = nn.Embedding(10, 3)
batches = [torch.tensor([1, 2]), torch.tensor([4, 9]), torch.tensor([0, 3])]
kept, skipped = [], []
for number, tokens in enumerate(batches):
    try:
        vectors = table(tokens + 1)
    except IndexError:
        skipped.append(number)
        vectors = table((tokens + 1).clamp(max=9))
    kept.append(vectors.sum())
print("fell back on", skipped)
print("total", f"{torch.stack(kept).sum().item():.4f}")
