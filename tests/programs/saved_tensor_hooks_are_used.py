"""Hooks that pack the tensors saved for backward decide the values that the gradient reads."""

import torch

w = torch.tensor([1.3, -2.6], requires_grad=True)
x = torch.tensor([0.74, 3.21])
with torch.autograd.graph.saved_tensors_hooks(
    lambda t: (t * 2).round().to(torch.int8), lambda t: t.float() / 2
):
    loss = (w * x).sum()
loss.backward()
print("from packed values", w.grad.tolist())
