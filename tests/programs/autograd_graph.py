"""Inspecting the graph: grad_fn, leaves, hooks, autograd.grad and accumulation."""

import warnings

import torch

warnings.filterwarnings("ignore")
torch.manual_seed(12)


def walk(node, depth=0):
    print("-" * depth, type(node).__name__)
    for parent, _ in getattr(node, "next_functions", ()):
        walk(parent, depth + 1)


a = torch.randn(3, 4, requires_grad=True)
b = torch.randn(3, 4).requires_grad_()
fixed = torch.ones(3, 4)
total = (a + b).sum()
total.backward()
print(total, a.grad, a.grad.shape == a.data.shape, sep="\n")
for t in (a, b, fixed, fixed * 2, a * fixed, total, total.detach()):
    print(t.requires_grad, t.is_leaf, t.grad_fn is None)
walk(total.grad_fn)
walk((a * fixed).mean().grad_fn)
accumulator, slot = (a + b).grad_fn.next_functions[0]
print(accumulator.variable is a, slot, total.grad_fn.name())
print(
    [
        type(t.grad_fn).__name__
        for t in (
            a - 1,
            1 - a,
            a / 2,
            a**2,
            -a,
            a.exp(),
            a.relu(),
            a.t(),
            a.view(12),
            a[0],
            a[1:],
            a @ b.T,
            a.sum(0),
            a.max(),
        )
    ]
)

# Intermediate gradients are dropped unless a hook, autograd.grad or retain_grad asks.
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
middle = x * 2
loss = (middle**2).sum()
print(torch.autograd.grad(loss, middle, retain_graph=True), x.grad)
handle = middle.register_hook(lambda grad: print("hook saw", grad))
loss.backward(retain_graph=True)
print(middle.grad, x.grad)
handle.remove()
middle.retain_grad()
loss.backward()
print(middle.grad, x.grad)
try:
    loss.backward()
except Exception as error:
    print("graph already freed", type(error).__name__)

# A hook that returns a tensor replaces the gradient.
x.grad.zero_()
handle = x.register_hook(lambda grad: grad * 10)
x.sum().backward()
handle.remove()
print(x.grad)

(slope,) = torch.autograd.grad((x**3).sum(), x, create_graph=True)
print(slope, torch.autograd.grad(slope.sum(), x)[0])
with torch.no_grad():
    print((x * 2).requires_grad, torch.is_grad_enabled())

# A write through .data goes unnoticed and corrupts the gradient; an ordinary one is caught.
x.grad = None
squares = (x * x).sum()
x.data.mul_(100)
squares.backward()
print(squares, x.grad, x.data.requires_grad)
grown = torch.zeros(2, requires_grad=True).exp()
grown.add_(1)
for label, attempt in [
    ("saved value overwritten", lambda: grown.sum().backward()),
    ("in place on a leaf", lambda: x.sub_(1)),
    ("nothing to differentiate", lambda: fixed.sum().backward()),
    ("integer leaf", lambda: torch.tensor([1], requires_grad=True)),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
