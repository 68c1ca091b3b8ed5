"""Reductions with dim and keepdim, running totals, comparisons, sorting and top-k."""

import torch

torch.manual_seed(5)

ones = torch.ones(2, 3)
print(ones.sum(dim=0), ones.sum(dim=1), torch.sum(ones, 1), ones.sum())
print(ones.sum(dim=0, keepdim=False).shape, ones.sum(dim=0, keepdim=True).shape)
box = torch.rand(2, 3, 4)
for dim in (0, 1, 2, (0, 2)):
    print(dim, box.sum(dim).shape, box.mean(dim, keepdim=True).shape)

m = torch.tensor([[3.0, 1.0, 4.0, 1.5], [5.0, 9.0, 2.0, 6.0], [8.0, 7.0, 0.5, 2.5]])
print(m.mean(), m.prod(), m.median(), m.std(), m.var(), m.var(unbiased=False))
print(m.mean(0), m.prod(1), m.std(dim=1), torch.var(m, dim=0), sep="\n")
print(m.norm(), m.norm(p=1), torch.norm(m, dim=1), m.norm(float("inf")))
print(torch.dist(m[0], m[1]), m[0].dist(m[1], 1))
print(m.cumsum(dim=1), torch.cumprod(m, 0), sep="\n")
values, where = m.median(dim=1)
print(values, where)
votes = torch.tensor([[1, 2, 2, 3], [7, 5, 7, 7]])
commonest = torch.mode(votes, dim=1)
print(commonest.values, torch.equal(votes.gather(1, commonest.indices[:, None])[:, 0], commonest.values))
print(votes.sum(), votes.unique(), (votes > 2).sum(), (votes > 2).float().mean())

# max and min: of everything, along a dimension, and of two tensors.
print(torch.max(m), torch.min(m))
best = torch.max(m, 1)
print(best.values, best.indices, best[0] is best.values, type(best).__name__)
print(*m.min(dim=0, keepdim=True))
print(torch.max(m[0], m[2]), torch.min(m[0], m[2]), torch.maximum(m[0], m[1]))

# Ties go to the first position.
ties = torch.tensor([[0, 0, 3, 3, 1], [3, 2, 4, 3, 3], [2, 2, 3, 3, 2]])
print(ties.argmax(dim=0), ties.argmax(dim=1), torch.argmax(ties), torch.argmin(ties, dim=1))

ordered, order = torch.sort(m, dim=1)
print(ordered, order, sep="\n")
print(m[0].sort(descending=True).values, m[0].argsort())
print(*m.topk(2, dim=1), sep="\n")
print(*torch.topk(m[1], k=3, largest=False), *m[1].kthvalue(2))

a, b = torch.tensor([1, 5, 3]), torch.tensor([2, 5, 1])
print(a > b, a >= b, a < b, a <= b, a == b, a != b, sep="\n")
for name in ("gt", "ge", "lt", "le", "eq", "ne"):
    print(name, getattr(torch, name)(a, b).tolist(), getattr(a, name)(3).tolist())
print((a > 1) & (b > 1), (a > 4) | (b < 2), ~(a == b), (a == b).any(), (a == b).all())
close = torch.tensor([1.0, 2.0]) + 1e-6
exact = torch.tensor([1.0, 2.0])
print(close == exact, torch.equal(close, exact), torch.allclose(close, exact))
print(torch.isclose(close, exact), torch.allclose(close, exact, rtol=0, atol=1e-8))

for label, attempt in [
    ("mean of integers", lambda: a.mean()),
    ("no such dimension", lambda: m.sum(dim=2)),
    ("tensor as dim", lambda: torch.sum(m, m)),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
