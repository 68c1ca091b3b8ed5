"""Derivatives small enough to check on paper, including the legacy Variable wrapper."""

import torch
from torch.autograd import Variable

torch.manual_seed(11)

# y = w x^2 + b is 41; x is not tracked, so it gets no gradient.
x = torch.tensor(3.0)
w = torch.tensor(4.0, requires_grad=True)
b = torch.tensor(5.0, requires_grad=True)
print((x, w, b))
y = w * x**2 + b
print(y)
y.backward()
print("by x:", x.grad, "by w:", w.grad, "by b:", b.grad)

# 2 x^2 has slope 12 at 3, and w^2 + 5 has slope 6.
x = torch.tensor(3.0, requires_grad=True)
(2 * x**2).backward()
w = torch.tensor(3.0, requires_grad=True)
(w**2 + 5).backward()
print(x.grad, w.grad)

# A vector output needs a gradient argument, which may even hold integers.
p = torch.tensor([5.0, 6.0], requires_grad=True)
q = torch.tensor([2.0, 3.0], requires_grad=True)
out = 2 * p**3 + q**4
try:
    out.backward()
except Exception as error:
    print("vector without gradient", type(error).__name__)
weights = torch.tensor([1, 1])
out.backward(gradient=weights)
print(out, weights, p.grad, q.grad)

boxed = Variable(torch.ones(2, 2), requires_grad=True)
print(boxed)
print(type(boxed).__name__, isinstance(x, Variable), Variable(torch.ones(1)).requires_grad)
print(boxed.data, boxed.grad, (boxed + 2).mean())


def leaf(*values):
    return Variable(torch.FloatTensor(values), requires_grad=True)


# A two-stage circuit with inputs 5, 3, 7 and every weight 0.5 gives 2.6875.
pair, third = leaf(5, 3), leaf(7)
gates = {"pair": leaf(0.5, 0.5), "third": leaf(0.5), "product": leaf(0.5), "output": leaf(0.5)}
scaled = pair * gates["pair"]
product = scaled[0] * scaled[1]
mixed = product * gates["product"] + third * gates["third"]
answer = mixed * gates["output"]
print(product, mixed, answer)
answer.backward()
for name, gate in gates.items():
    print(name, gate.grad)
print(pair.grad, third.grad)

# A clone stays in the graph; detach leaves it.
origin = torch.tensor([1.0, 2.0], requires_grad=True)
twin = origin.clone()
(twin.view(2, 1) ** 2 + origin.detach().view(2, 1)).sum().backward()
print(twin, origin.grad)
