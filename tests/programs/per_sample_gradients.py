"""Per-sample gradients and ensembles built from function transforms match one pass for each sample."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.func import functional_call, grad, hessian, stack_module_state, vmap

torch.manual_seed(0)


def build():
    return nn.Sequential(
        nn.Embedding(9, 6, padding_idx=0),
        nn.Conv1d(4, 4, 3),
        nn.GroupNorm(2, 4),
        nn.SiLU(),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


net, tokens, labels = build(), torch.randint(9, (5, 4)), torch.randint(3, (5,))
weights = {name: p.detach() for name, p in net.named_parameters()}


def loss_of(weights, row, label):
    return F.cross_entropy(functional_call(net, weights, row[None]), label[None])


each = vmap(grad(loss_of), in_dims=(None, 0, 0))(weights, tokens, labels)
print("norms", [f"{v:.4f}" for v in sum(g.flatten(1).square().sum(1) for g in each.values()).sqrt().tolist()])
F.cross_entropy(net(tokens), labels, reduction="sum").backward()
print(
    "add up", all(torch.allclose(each[name].sum(0), p.grad, atol=1e-5) for name, p in net.named_parameters())
)


def adapted(weights):
    inner = grad(loss_of)(weights, tokens[0], labels[0])
    return loss_of({name: w - 0.1 * inner[name] for name, w in weights.items()}, tokens[1], labels[1])


print("through an inner step", f"{grad(adapted)(weights)['1.weight'].norm().item():.4f}")
print(
    "curvature",
    f"{hessian(lambda b: loss_of({**weights, '5.bias': b}, tokens[0], labels[0]))(weights['5.bias']).trace().item():.4f}",
)
stacked, _ = stack_module_state([build() for _ in range(3)])
print(
    "ensemble", [f"{v:.4f}" for v in vmap(lambda w: functional_call(net, w, tokens).std())(stacked).tolist()]
)
