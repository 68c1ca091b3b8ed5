"""Backward raises if a value it needs was overwritten, and a leaf that needs grad cannot be written."""

import torch


def attempt(label, spoil):
    w = torch.tensor([1.0, 2.0], requires_grad=True)
    data = torch.tensor([3.0, 4.0])
    hidden = w * data
    out = hidden.exp()
    loss = out.log().sum() + (hidden * hidden).sum()
    try:
        spoil(w, data, hidden, out)
        loss.backward()
        print(label, w.grad.tolist())
    except Exception as error:
        print(label, type(error).__name__)


def quietly(tensor):
    with torch.no_grad():
        tensor.mul_(2)


attempt("untouched", lambda w, data, hidden, out: None)
attempt("constant input", lambda w, data, hidden, out: data.add_(1))
attempt("intermediate", lambda w, data, hidden, out: hidden.mul_(2))
attempt("saved result", lambda w, data, hidden, out: out.zero_())
attempt("through a view", lambda w, data, hidden, out: data[1:].fill_(0))
attempt("through detach", lambda w, data, hidden, out: hidden.detach().zero_())
attempt("by item", lambda w, data, hidden, out: data.__setitem__(0, 9.0))
attempt("same values", lambda w, data, hidden, out: data.add_(0))
attempt("under no_grad", lambda w, data, hidden, out: quietly(hidden))
attempt("leaf", lambda w, data, hidden, out: w.add_(1))
attempt("view of a leaf", lambda w, data, hidden, out: w[:1].zero_())
attempt("a clone", lambda w, data, hidden, out: hidden.clone().zero_())
