"""An index past the end raises instead of reading, clamping or writing; slices clamp."""

import torch
import torch.nn.functional as F


def attempt(label, op):
    try:
        print(label, op().tolist())
    except Exception as error:
        print(label, type(error).__name__)


def assign(index):
    target = torch.zeros(4)
    target[index] = 1.0
    return target


x = torch.arange(12.0).view(4, 3)
good = torch.tensor([0, 3])
for name, index in (("valid", good), ("computed one too far", good + 1)):
    print(name)
    attempt("lookup", lambda: x[index, 0])
    attempt("lookup then sum", lambda: x[index].sum())
    attempt("lookup in a view", lambda: x.view(-1)[:4][index])
    attempt("gather", lambda: x[:, 1].gather(0, index))
    attempt("embedding", lambda: F.embedding(index, x))
    attempt("assign", lambda: assign(index))
    attempt("scatter", lambda: torch.zeros(4).scatter(0, index, 2.0))
    attempt("class target", lambda: F.cross_entropy(x.t()[:2], index))
    attempt("one hot", lambda: F.one_hot(index, 4))
attempt("plain integer", lambda: x[0, 3])
attempt("short mask", lambda: x[torch.tensor([True, False])])
attempt("slice", lambda: x[3:99, -99:2])
print("still usable", (x[good] * 2).sum().item())
