"""Arithmetic as operators, functions, methods, out= and in place; broadcasting."""

import numpy as np
import torch

torch.manual_seed(3)

v = torch.tensor([1, 2, 3])
print(v + 10, v * 10, v - 10, v * v, v / 2, 10 - v, 6 / v, 2**v, -v, v // 2, v % 2)
low = torch.tensor(np.arange(10, dtype=np.int32).reshape(2, 5))
high = torch.tensor(np.arange(10, 101, 10, dtype=np.int32).reshape(2, 5))
for result in (low + high, low - high, low + 10, low * 10):
    print(result)

p = torch.FloatTensor([[2, 5], [4, 3], [1, 5]])
q = torch.FloatTensor([[1, 4], [-2, 2], [3, -2]])
print(torch.mul(p, q))
print(torch.equal(p * q, p.mul(q)), torch.equal(p * q, torch.multiply(p, q)))
print(torch.sub(p, q)[0], p.sub(q)[1], torch.div(p, q)[0], p.div(q)[2], p.multiply(2)[0])
print(torch.reciprocal(p)[0], q.reciprocal()[1], torch.add(p, q, alpha=10)[0])
print(torch.pow(v.float(), 2), v.float() ** 2, torch.div(-v, 2, rounding_mode="floor"))

# One sum, five spellings. Only the last two write to an existing tensor.
x, y = torch.rand(3), torch.rand(3)
print(x + y, torch.add(x, y), x.add(y))
target = torch.empty(3)
print(torch.add(x, y, out=target) is target, target)
before = y * 1
print(y.add_(x) is y, y, before)

table = torch.zeros(2, 3)
torch.mul(x, 2, out=table[1])
print(table)

a = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
b = torch.tensor([[5.0, 6.0], [7.0, 8.0]])
print(a**2, a * b, sep="\n")
b.pow_(2)
print(b)
alias = b
b -= 1
b /= 4
print(alias.sub_(1).mul_(2).div_(5))
print(b.copy_(a).t_(), a, sep="\n")

# Shapes are aligned from the right and dimensions of size 1 are stretched.
grid = torch.rand(2, 1, 3)
print(grid + torch.ones(3, 1))
print((torch.FloatTensor(5, 3, 4, 1) + torch.FloatTensor(3, 1, 1)).size())
print(torch.tensor([[1.0], [2.0]]).expand_as(a), v.expand(2, -1), v.repeat(2, 2), sep="\n")

for label, attempt in [
    ("shapes clash", lambda: torch.FloatTensor(5, 2, 4, 1) + torch.FloatTensor(3, 1, 1)),
    ("in place cannot grow", lambda: torch.ones(3).add_(torch.ones(2, 3))),
    ("float into integer", lambda: v.add_(0.5)),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
