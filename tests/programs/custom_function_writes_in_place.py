"""A custom function that overwrites its input, or a slice of it, gives that tensor its gradient rule."""

import torch


class Swirl(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.copy_(x.flip(-1) * 2)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(-1) * 2


for part in "whole", "slice", "reshaped":
    w = torch.arange(8.0).view(2, 4).requires_grad_()
    h = w * 1.5
    target = {"whole": h, "slice": h[:, :2], "reshaped": h.view(4, 2)}[part]
    same = Swirl.apply(target) is target
    (h * torch.tensor([1.0, 10.0, 100.0, 1000.0])).sum().backward()
    print(part, same, h[0].tolist(), w.grad[0].tolist())
