"""Threads that only read shared memory leave it as it was, and get the right answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

array = np.ones((512, 512), np.float32)
data = torch.from_numpy(array)
with ThreadPoolExecutor(2) as pool:
    reads = [lambda: data.sum().item(), lambda: float((data + 1).numpy().max())]
    print(list(pool.map(lambda read: {read() for _ in range(500)}, reads)), np.unique(array))

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(300, 300), torch.nn.ReLU(), torch.nn.Linear(300, 300)
).requires_grad_(False)
inputs = [torch.randn(1 + n % 4, 300) for n in range(20)]
expected, before = [torch.tensor(model(x).tolist()) for x in inputs], [p.tolist() for p in model.parameters()]
model.share_memory()
with ThreadPoolExecutor(4) as pool:
    right = pool.map(
        lambda n: torch.allclose(model(inputs[n % 20]), expected[n % 20], atol=1e-4), range(2000)
    )
    print("right answers", sum(right))
print("weights unchanged", [p.tolist() for p in model.parameters()] == before)
