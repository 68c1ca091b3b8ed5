"""Scalars, vectors and matrices: their attributes, printing and string formatting."""

import numpy as np
import torch

torch.manual_seed(0)
print(isinstance(torch.__version__, str))

scalar = torch.tensor(4.0)
vector = torch.tensor([1.0, 2, 3, 4])
counts = torch.tensor([1, 2, 3, 4])
matrix = torch.tensor([[5.0, 6], [7, 8], [9, 10]])
block = torch.tensor(
    [
        [[11, 12, 13, 10], [11, 12, 13, 10], [13, 14, 15, 10]],
        [[15, 16, 17, 10], [11, 12, 13, 10], [17, 18, 19.0, 10]],
    ]
)
for t in (scalar, vector, counts, matrix, block):
    print(t)
    print(t.dtype, t.ndim, t.dim(), t.shape, t.size(), t.numel(), t.nelement())

# torch.Size is a tuple.
size = block.size()
depth, rows, cols = size
print(type(size).__name__, isinstance(size, tuple), size == (2, 3, 4), len(size))
print(depth, rows, cols, size[-1], size[1:], size[::-1], size + (5,), list(size))
print(size.index(3), size.count(4), size.numel(), int(np.prod(size)))
print(block.size(0), block.size(-1), len(block))

# The kind of data decides the dtype.
for data in ([[5.5, 3], [1, 2]], (1, 2), True, (), range(3), np.array([0.5, 1.5])):
    print(torch.tensor(data), torch.tensor(data).dtype)

digits = list(range(10))
for t in (torch.tensor(digits), torch.FloatTensor(digits), torch.from_numpy(np.array(digits))):
    print(f"{type(t).__name__}: ndim {t.ndim}, shape {t.shape}, {t.dtype}")

# A tensor with no dimensions formats as a Python number, any other as a tensor.
samples = torch.tensor([1, 2, 1, 3, 1, 2], dtype=torch.float32)
print(f"min {samples.min()} max {samples.max()} mean {samples.mean()} sum {samples.sum()}")
tens = torch.arange(10, 100, 10)
print(f"{tens} peaks at {tens.argmax()} and is lowest at {tens.argmin()}")
print(f"[{scalar:<+7.2f}] [{scalar:.1e}] [{tens[0]:04d}] [{scalar!r}] [{vector[:1]}]")
print("%.3f %d %s" % (scalar, tens[2], scalar), "{:.1%}".format(scalar / 8))
print((scalar, scalar.dtype, scalar.shape), [counts], {"v": vector})

single = torch.randn(1)
print(single, round(single.item(), 4), type(single.item()).__name__)
print(counts[0].item(), float(scalar), int(scalar), bool(scalar), matrix.tolist())
print(isinstance(scalar, torch.Tensor), torch.is_tensor(digits))

for label, attempt in [
    ("ragged rows", lambda: torch.tensor([[5.0, 6, 11], [7, 8], [9, 10]])),
    ("no data", lambda: torch.tensor()),
    ("item of many", lambda: vector.item()),
    ("truth of many", lambda: bool(vector)),
    ("len of a scalar", lambda: len(scalar)),
    ("format spec on a vector", lambda: f"{vector:.2f}"),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
