"""Reductions of float16 and bfloat16 accumulate in a wider type and round once."""

import numpy as np
import torch
import torch.nn.functional as F

data = torch.tensor(np.random.RandomState(0).uniform(0.5, 1.5, (2, 8192)))
cases = {
    "sum": lambda t: t.sum(),
    "row sum": lambda t: t.sum(1),
    "column sum": lambda t: t.t().contiguous().sum(0),
    "mean": lambda t: t.mean(),
    "mean past the range": lambda t: (t * 64).mean(),
    "variance": lambda t: t.var(1),
    "norm": lambda t: t.norm(dim=1),
    "running sum": lambda t: t.cumsum(1)[:, -1],
    "matmul": lambda t: t @ t.t(),
    "softmax": lambda t: F.softmax(t, 1).amax(1),
}
for dtype, tolerance in ((torch.float16, 4e-3), (torch.bfloat16, 2e-2)):
    x = data.to(dtype)
    for name, function in cases.items():
        got, exact = function(x), function(x.double())
        close = ((got.double() - exact).abs() <= tolerance * exact.abs()).all().item()
        print(name, got.dtype, close)
