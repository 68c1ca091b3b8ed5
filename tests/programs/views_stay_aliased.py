"""A view and its base share memory for good: a write to either shows in both, before and after any read."""

import torch

base = torch.arange(6.0).view(2, 3) + 1
row, column, flat, turned = base[1], base[:, 0], base.view(-1), base.t()
stretched = base[0, :2].expand(2, 2)
row += 10
print("row write", base.tolist(), column.tolist())
flat[::2] = 0
print("write after a read", row.tolist(), turned.tolist())
base.add_(1)
print("base write", flat.tolist(), stretched.tolist())
turned[1:][0][1] += 100
print("view of a view", base.tolist())
base.diagonal().neg_()
print("diagonal", flat.tolist())
left, right = flat.chunk(2)
right.copy_(left * 2)
print("chunks", base.tolist())
for line in base:
    line -= line.min()
print("iteration", base.tolist())
for name, make in (
    ("detach", base.detach),
    ("contiguous", base.contiguous),
    ("same dtype", base.float),
    ("clone", base.clone),
    ("made contiguous", turned.contiguous),
    ("list index", lambda: base[[0, 1]]),
    ("flip", lambda: base.flip(0)),
):
    before = base.sum()
    make().add_(1)
    print(name, "changes the base by", (base.sum() - before).item())
del base, flat, turned
row.fill_(7)
print("base name gone", column.tolist())
