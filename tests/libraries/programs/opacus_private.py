"""Opacus trains with gradients that are clipped for each sample, and noise."""

import opacus
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.Flatten(), nn.Linear(24, 2))
data = torch.utils.data.TensorDataset(torch.randn(64, 2, 8), torch.randint(0, 2, (64,)))
model, optimizer, loader = opacus.PrivacyEngine(accountant="rdp").make_private(
    module=model,
    optimizer=torch.optim.SGD(model.parameters(), 0.1),
    data_loader=torch.utils.data.DataLoader(data, 16),
    noise_multiplier=1.0,
    max_grad_norm=1.0,
)
for x, y in loader:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    print(len(x), round(loss.item(), 3))
