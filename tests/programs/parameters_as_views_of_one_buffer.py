"""Optimizers update strided parameters and gradients that live in one flat buffer."""

import torch
import torch.nn as nn

makers = {
    "adam": lambda p: torch.optim.AdamW(p, lr=0.05),
    "rmsprop": lambda p: torch.optim.RMSprop(p, lr=0.02, centered=True),
    "rprop": torch.optim.Rprop,
}
for name, make in makers.items():
    for owner in "layers", "buffer":
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3))
        flat, slopes, at = torch.randn(31) / 2, torch.zeros(31), 0
        for p in net.parameters():
            shape, end = p.shape[::-1], at + p.numel()
            p.data, p.grad = flat[at:end].view(shape).t(), slopes[at:end].view(shape).t()
            at = end
        whole = nn.Parameter(flat)
        whole.grad = slopes
        optimizer = make(net.parameters() if owner == "layers" else [whole])
        x = torch.randn(8, 3)
        for _ in range(3):
            slopes.zero_()
            for half in x.chunk(2):
                loss = (net(half) - half).square().mean()
                loss.backward()
            slopes.clamp_(-0.5, 0.5)
            optimizer.step()
        print(
            name,
            owner,
            net[0].weight.stride(),
            f"{loss.item():.4f} {flat.sum().item():.4f} {slopes.norm().item():.4f} {net[0].weight.sum().item():.4f}",
        )
