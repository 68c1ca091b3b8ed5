"""A penalty on the input gradient trains convolutions, normalisations, pooling and recurrent layers."""

import torch
import torch.nn as nn

critics = {
    "strided": lambda: [
        nn.Conv2d(2, 4, 4, 2, 1),
        nn.InstanceNorm2d(4, affine=True),
        nn.LeakyReLU(0.2, inplace=True),
    ],
    "batch norm": lambda: [
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.Mish(),
        nn.MaxPool2d(2),
    ],
    "resampled": lambda: [
        nn.ConvTranspose2d(2, 4, 2, 2),
        nn.GroupNorm(2, 4),
        nn.ELU(),
        nn.Upsample(size=4, mode="bilinear"),
    ],
    "spectral": lambda: [
        nn.utils.parametrizations.spectral_norm(nn.Conv2d(2, 4, 2, 2)),
        nn.Dropout(0.2),
        nn.LayerNorm(4),
        nn.Softplus(),
    ],
}
for name, make in critics.items():
    torch.manual_seed(0)
    critic = nn.Sequential(*make(), nn.Flatten(), nn.Linear(64, 1))
    x = torch.randn(3, 2, 8, 8, requires_grad=True)
    (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
    penalty.backward()
    print(
        name,
        f"{penalty.item():.4f}",
        [f"{p.grad.norm().item():.4f}" for p in critic.parameters() if p.ndim > 1],
        critic[-1].bias.grad is None,
    )
cell, x = nn.GRU(3, 4), torch.randn(4, 2, 3, requires_grad=True)
(slope,) = torch.autograd.grad(cell(x)[0].sum(), x, create_graph=True)
slope.square().sum().backward()
print("recurrent", f"{cell.weight_hh_l0.grad.norm().item():.4f}")
