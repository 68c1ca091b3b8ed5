"""pow is right for negative bases, zero and integers, in value and in gradient."""

import torch

x = torch.tensor([-3.0, -0.5, 0.0, 2.0])
for exponent in (0, 1, 2, 3, 5.0, -1, -2, 0.5, 1.5):
    print("exponent", exponent, (x**exponent).tolist())
print("tensor exponent", (x ** torch.tensor([3.0, -2.0, 0.0, -3.0])).tolist())
print("negative base", ((-2.0) ** torch.tensor([0.0, 3.0, 4.0, 0.5])).tolist())
print("zero base", (0.0 ** torch.tensor([0.0, 2.0, -1.0])).tolist())
odd = torch.tensor([float("nan"), float("inf")])
print("zeroth power", (odd**0).tolist(), "powers of one", (torch.ones(2) ** odd).tolist())
print("root of square", ((x**2) ** 0.5).tolist(), "square of root", ((x**0.5) ** 2).tolist())
n = torch.tensor([-3, 0, 7])
print("integers", (n**3).tolist(), (n**0).tolist(), (n**3).dtype)
print("exact last digits", ((n**19) % 1000).tolist())
for exponent in (0, 1, 2, 3):
    leaf = x.clone().requires_grad_()
    (leaf**exponent).sum().backward()
    print("gradient of power", exponent, leaf.grad.tolist())
e = torch.tensor([2.0, 2.0], requires_grad=True)
(torch.tensor([0.0, 3.0]) ** e).sum().backward()
print("gradient of exponent", e.grad.tolist())
