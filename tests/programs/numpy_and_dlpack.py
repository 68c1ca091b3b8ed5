"""Exchanging data with NumPy and DLPack: what shares memory and what is copied."""

import numpy as np
import torch
from torch.utils import dlpack

torch.manual_seed(10)

array = np.array([[1, 2], [3, 4.0]])
tensor = torch.from_numpy(array)
print(tensor, (array.dtype, tensor.dtype))
print(repr(tensor.numpy()), type(tensor.numpy()).__name__)

# From tensor to array: a write on either side is seen at once on the other.
t = torch.ones(5)
n = t.numpy()
t += 1
print(n, t)
n += 1
print(t, n)

# From array to tensor: the same.
n = np.array([1, 2, 3], dtype=np.int64)
t = torch.from_numpy(n)
t += 1
print(n, t)
n *= 10
print(t, t.numpy(), np.shares_memory(n, t.numpy()))

# A result holds the values its inputs had when it was asked for.
earlier = t * 2
n[0] = -1
print(earlier, t * 2)

# torch.tensor always copies; torch.Tensor shares float32 arrays only.
for dtype in (np.float32, np.float64):
    n = np.ones(3, dtype=dtype)
    made = [torch.tensor(n), torch.Tensor(n), torch.from_numpy(n), torch.as_tensor(n)]
    n[1] = 111
    print(*made, sep="\n")

# Strides survive the trip.
n = np.arange(6, dtype=np.float32).reshape(2, 3)
column = torch.from_numpy(n[:, 1])
column.mul_(-1)
print(n, column.stride(), torch.from_numpy(n).t().numpy().strides)

for dtype in (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.float32,
    torch.float64,
):
    n = torch.ones(2, dtype=dtype).numpy()
    print(n.dtype, torch.from_numpy(n).dtype)
r = torch.rand(3)
print(np.asarray(r).dtype, np.allclose(r, r.tolist()), r + np.ones(3), r * np.float32(2))

original = torch.arange(4.0)
through_capsule = dlpack.from_dlpack(dlpack.to_dlpack(original))
through_capsule[0] = 7
seen_by_numpy = np.from_dlpack(original)
original[1] = 8
print(seen_by_numpy, original, through_capsule)
n = np.zeros(2, dtype=np.int32)
torch.from_dlpack(n).add_(3)
print(n)

tracked = torch.ones(2, requires_grad=True)
print(tracked.detach().numpy(), tracked.data.numpy())
for label, attempt in [
    ("numpy of a tracked tensor", lambda: tracked.numpy()),
    ("from_numpy of a list", lambda: torch.from_numpy([1, 2])),
    ("negative strides", lambda: torch.from_numpy(np.arange(3)[::-1])),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
