"""Activations and softmax stay finite, with finite gradients, for inputs whose exp would overflow."""

import torch
import torch.nn.functional as F

values = [-3000.0, -95.0, 0.75, 95.0, 3000.0]
functions = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": F.softplus,
    "logsigmoid": F.logsigmoid,
    "silu": F.silu,
    "elu": F.elu,
    "gelu": F.gelu,
    "gelu tanh": lambda t: F.gelu(t, approximate="tanh"),
}
for name, function in functions.items():
    x = torch.tensor(values, requires_grad=True)
    y = function(x)
    y.sum().backward()
    print(name, y.tolist(), "gradient", x.grad.tolist())
x = torch.tensor(values)
print("exp", torch.tensor([-200.0, 88.0, 89.0]).exp().tolist())
print("log softmax", F.log_softmax(x, 0).tolist())
print("logsumexp", x.logsumexp(0).item())
print("logit loss", F.binary_cross_entropy_with_logits(x, torch.ones(5)).item())
print("cross entropy", F.cross_entropy(x[None], torch.tensor([1])).item())
scores = torch.tensor([[0.3, 1.7, -0.9], [2.3, 0.1, 1.1]])
print("huge scale", F.softmax(scores * 3.3e12, 1).tolist())
print("tiny temperature", F.softmax(scores / 7e-7, 1).tolist())
hidden = torch.tensor([[False, True, False], [True, True, True]])
print("masked", F.softmax(scores.masked_fill(hidden, float("-inf")), 1).tolist())
