"""Rounding an activation through .data changes the values that follow and passes the gradient straight through."""

import torch
import torch.nn.functional as F

activations = {
    "linear": lambda h: h * 2,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": F.relu,
    "softmax": lambda h: h.softmax(-1),
    "hardtanh": F.hardtanh,
    "gelu": F.gelu,
    "normalize": F.normalize,
    "layer norm": lambda h: F.layer_norm(h, (4,)),
}
for name, activation in activations.items():
    for style in "rebound", "in place":
        torch.manual_seed(0)
        w, x = torch.randn(4, 4, requires_grad=True), torch.randn(6, 4)
        h = activation(x @ w)
        if style == "rebound":
            h.data = (h.data * 2).round() / 2
        else:
            h.data.mul_(2).round_().div_(2)
        loss = (h - x).square().mean()
        loss.backward()
        print(name, style, f"{loss.item():.4f} {w.grad.norm().item():.4f}")
