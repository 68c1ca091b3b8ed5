"""Forward-mode derivatives use a function's own jvp rule and pass through no_grad blocks."""

import torch
from torch.func import jacfwd, jvp


class Rounded(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-1, 1) * 0.5

    @staticmethod
    def jvp(ctx, tangent):
        return tangent


def normalised(x):
    with torch.no_grad():
        scale = x.square().sum()
    return x / scale


x, direction = torch.tensor([1.2, 2.0, -0.7]), torch.tensor([1.0, 3.0, -2.0])
print("own rule", jvp(Rounded.apply, (x,), (direction,))[1].tolist())
print("own rule, jacobian", jacfwd(Rounded.apply)(x).diagonal().tolist())
print("through no_grad", [f"{v:.4f}" for v in jvp(normalised, (x,), (direction,))[1].tolist()])
