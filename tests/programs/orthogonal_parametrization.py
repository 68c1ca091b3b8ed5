"""A weight parametrized as orthogonal stays orthogonal while it trains."""

import torch
import torch.nn as nn

torch.manual_seed(0)
layer = nn.utils.parametrizations.orthogonal(nn.Linear(4, 4))
x = torch.randn(5, 4)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
for step in range(3):
    optimizer.zero_grad()
    loss = (layer(x) - x).square().mean()
    loss.backward()
    optimizer.step()
    print(f"{loss.item():.4f}", torch.allclose(layer.weight.T @ layer.weight, torch.eye(4), atol=1e-5))
