"""Slices, masks, index lists, index_select, nonzero, gather, scatter_ and one_hot."""

import torch
import torch.nn.functional as F

torch.manual_seed(9)

a = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
print(a[0], a[0, 0], a[0][1], a[:, -1], a[..., 0], [row for row in a])

x = torch.rand(2, 6)
x[0] += 1
print(x[0], x[:, 1], x[1, -2:], x[:, ::3], sep="\n")
mask = x > 1
print(mask, mask.int(), sep="\n")
print(x[mask], x.masked_select(mask), torch.masked_select(x, x < 0.5), sep="\n")
print(torch.where(mask, x, torch.zeros_like(x)))
print(torch.where(mask))
print(x.masked_fill(mask, -1))

# Masks, index lists and index_select copy when read, yet can be assigned through.
x[mask].zero_()
x.masked_select(mask).zero_()
x.index_select(0, torch.tensor([0])).zero_()
print(x[0])
x[mask] = 0
print(x[0], x[x > 5])

cube = torch.arange(0, 16).view(2, 2, 4)
picked = cube[[1, 0], [1, 1], [2, 0]]
print(picked)
picked += 100
cube[[0, 1], 0, [3, 3]] = -1
print(cube)
print(cube[[1], :, 1:3], cube[:, [1, 0], [0, 2]], sep="\n")

square = torch.arange(0, 16).view(4, 4)
print(torch.index_select(square, 1, torch.tensor([3, 0])))
sparse = torch.tensor([[0, 7, 0], [8, 0, 9]])
print(torch.nonzero(sparse), sparse.nonzero(as_tuple=True), sep="\n")

# gather reads both diagonals; scatter_ writes them back.
forward = torch.tensor([[0, 1, 2, 3]])
backward = torch.tensor([[3, 2, 1, 0]]).t()
diagonal, anti = square.gather(0, forward), torch.gather(square, 1, backward)
print(diagonal, anti, sep="\n")
canvas = torch.zeros(4, 4, dtype=torch.long)
print(canvas.scatter_(0, forward, diagonal) is canvas)
canvas.scatter_(1, backward, anti)
print(canvas)

labels = torch.tensor([3, 2, 3])
print(F.one_hot(labels), F.one_hot(labels, num_classes=5), sep="\n")
print(torch.zeros(3, 4).scatter_(1, labels.unsqueeze(1), 1.0))

for label, attempt in [
    ("gather with a flat index", lambda: square.gather(0, forward[0])),
    ("byte mask", lambda: x.masked_select(mask.byte())),
    ("row out of range", lambda: square[4]),
    ("list out of range", lambda: square[[0, 4]].tolist()),
    ("too many indices", lambda: square[0, 0, 0]),
    ("negative step", lambda: square[::-1]),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
