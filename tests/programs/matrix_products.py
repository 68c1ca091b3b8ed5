"""Dot, matrix and batched products, plus diagonals, triangles and the trace."""

import numpy as np
import torch

torch.manual_seed(6)

v = torch.tensor([1, 2, 3])
print(v * v, v @ v, torch.matmul(v, v), v.matmul(v), torch.dot(v, v))

a = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
b = torch.tensor([[5.0, 6.0], [7.0, 8.0]])
print(a @ b)
print(torch.equal(a @ b, a.matmul(b)), torch.equal(a @ b, torch.mm(a, b)))
print(a[0] @ a[1], a[0].dot(b[0]), torch.mv(a, b[0]), b[0] @ a)

# Integer products keep their dtype.
r = torch.tensor(np.arange(5, dtype=np.int32))
print(r.dot(r))
left = torch.tensor(np.arange(10, dtype=np.int32).reshape(2, 5))
right = torch.tensor(np.arange(10, 20, dtype=np.int32).reshape(5, -1))
print(left.mm(right))
stack = torch.arange(24, dtype=torch.int32).reshape(2, 3, 4)
print(stack.matmul(r[:4]))

tall, wide = torch.rand(3, 2), torch.rand(2, 3)
print((wide @ tall).shape, (tall @ wide).shape, (tall.T @ tall).shape)
print((torch.ones(5, 1, 3, 2) @ torch.ones(4, 2, 6)).shape)

first, second = torch.rand(2, 2, 3), torch.rand(2, 3, 2)
print(torch.bmm(first, second))
print(torch.addmm(a, wide, tall))
print(torch.addmm(a[0], a, b, beta=2, alpha=0.5))
print(torch.addbmm(a, first, second))
print(torch.baddbmm(torch.ones(2, 2, 2), first, second))
print(torch.addmv(a[0], a, b[1]))
print(torch.addr(a, a[0], b[0]))
print(torch.outer(v, v))
print(torch.cross(torch.tensor([1.0, 2.0, 3.0]), torch.tensor([4.0, 5.0, 6.0]), dim=0))

square = torch.arange(1.0, 10.0).view(3, 3)
print(square.trace(), torch.diag(square), square.diag(1), square.diagonal(-1))
print(torch.diag(v))
print(torch.triu(square), square.triu(1), torch.tril(square), square.tril(diagonal=-1), sep="\n")

for label, attempt in [
    ("inner sizes differ", lambda: tall @ tall),
    ("mm does not broadcast", lambda: stack.mm(r[:4])),
    ("dot needs vectors", lambda: a.dot(b)),
    ("dtypes differ", lambda: a @ b.double()),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
