"""One function stays right as its sizes grow, coincide, and pass through one and zero."""

import torch
import torch.nn.functional as F


def digest(t):
    flat = t.flatten().double().nan_to_num(7.0)
    return f"{(flat * torch.arange(1, flat.numel() + 1).cos()).sum().item() + 0:.3f}"


def pieces(x, y):
    yield x.view(-1, 4)[:, None] * y.view(-1, 4)
    yield torch.cat([part.sum(0, keepdim=True) for part in x.chunk(3)])
    yield x[1::2].flip(0).cumsum(0)
    yield x.roll(2, 0)[-3:]
    yield (x @ y.T).softmax(-1) @ y
    yield x.var(0) + x.mean(0)
    yield x.squeeze().sum(-1)
    if len(x) and len(y):
        yield F.adaptive_avg_pool1d(x.T, len(y))
        yield F.interpolate(x.T[None], size=len(y), mode="linear")


torch.manual_seed(0)
for n, m in (5, 5), (6, 6), (7, 4), (4, 4), (2, 9), (1, 3), (3, 1), (0, 2), (2, 0), (33, 17), (5, 6):
    print(n, m, *map(digest, pieces(torch.randn(n, 4), torch.randn(m, 4))))
