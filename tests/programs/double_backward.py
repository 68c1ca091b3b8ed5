"""A gradient made with create_graph can be differentiated again; one made without is a constant."""

import torch
import torch.nn.functional as F


def slope(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


x = torch.tensor([-0.7, 0.4, 1.3], requires_grad=True)
cases = {
    "product": lambda t: t * t * t * t,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "quotient": lambda t: t / (1 + t * t),
    "logsumexp": lambda t: (t * t).logsumexp(0),
    "lookup": lambda t: t[[0, 0, 2]].exp(),
}
for name, function in cases.items():
    second = slope(slope(function(x), x), x)
    print(name, second.tolist(), slope(second, x).tolist())
(plain,) = torch.autograd.grad((x**3).sum(), x)
print("plain needs grad", plain.requires_grad, "kept needs grad", slope(x**3, x).requires_grad)
w = torch.linspace(-0.8, 0.9, 6).view(2, 3).requires_grad_()
penalty = (slope(F.softplus(F.linear(x, w)), x).norm() - 1) ** 2
penalty.backward()
print("penalty", penalty.item(), w.grad.tolist())
rate = torch.tensor(0.1, requires_grad=True)
adapted = x - rate * slope(x.sin() ** 2, x)
print("through an update", [g.tolist() for g in torch.autograd.grad((adapted**2).sum(), (x, rate))])
