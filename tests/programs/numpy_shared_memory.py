"""from_numpy and numpy() share memory both ways, yet results computed earlier keep the earlier values."""

import numpy as np
import torch

array = np.array([1.0, 2.0, 3.0], dtype=np.float32)
shared, alias, copied = torch.from_numpy(array), torch.as_tensor(array), torch.tensor(array)
doubled, total = shared * 2, shared.sum()
array[0] = 50.0
print("shared", shared.tolist(), alias.tolist(), "copied", copied.tolist())
print("computed before the write", doubled.tolist(), total.item())
print("computed after the write", (shared * 2).tolist())
shared[1:].add_(100)
print("array sees a tensor write", array.tolist())
t = torch.arange(3.0) + 1
window = t.numpy()
squared = t * t
window[2] = -1.0
print("tensor sees an array write", t.tolist(), squared.tolist())
t.mul_(2)
print("exported array stays live", window.tolist())
buffer, batches = np.zeros(20000, dtype=np.float32), []
for step in range(3):
    buffer[:] = step + 1
    batches.append((torch.from_numpy(buffer) + 0.5).mean())
print("reused buffer", torch.stack(batches).tolist())
grid = np.zeros((2, 4), dtype=np.int64)
torch.from_numpy(grid[:, ::2]).t()[1] = 9
print("strided array", grid.tolist())
rows = np.array([2, 0])
picked = copied[rows]
rows[:] = 1
print("array as index", picked.tolist())
