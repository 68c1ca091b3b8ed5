"""Backward frees the graph it walked, and no other, unless retain_graph is set."""

import torch


def attempt(label, loss, leaf, **options):
    try:
        loss.backward(**options)
        print(label, leaf.grad.tolist())
    except Exception as error:
        print(label, type(error).__name__)


x = torch.tensor([1.0, 3.0], requires_grad=True)
loss = (x * x).sum()
attempt("retained", loss, x, retain_graph=True)
attempt("second", loss, x)
attempt("third", loss, x)
print("value outlives the graph", loss.item())
x.grad = None
trunk = x.exp()
attempt("first head", (trunk * 2).sum(), x)
attempt("second head", (trunk * 3).sum(), x)
x.grad = None
one, two = (x**3).sum(), (x**3).sum()
attempt("twin", one, x)
attempt("other twin", two, x)
maker = torch.tensor([0.5, -1.0], requires_grad=True)
judge = torch.tensor([2.0, 1.0], requires_grad=True)
sample = maker.tanh()
attempt("judge on detached", (judge * sample.detach()).sum() ** 2, judge)
print("maker untouched", maker.grad is None)
score = (judge * sample).sum() ** 2
print("peek", torch.autograd.grad(score, sample, retain_graph=True)[0].tolist(), maker.grad is None)
attempt("maker afterwards", score, maker)
