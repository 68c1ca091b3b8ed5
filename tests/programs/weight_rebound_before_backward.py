"""A linear layer's gradient uses the weights of its forward pass, even if .data is rebound before backward."""

import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
x, y = torch.randn(16, 4), torch.randn(16, 2)
for step in range(3):
    optimizer.zero_grad()
    real = [layer.weight.data for layer in net[::2]]
    for layer in net[::2]:
        layer.weight.data = layer.weight.data.sign()
    loss = (net(x) - y).square().mean()
    for layer, weight in zip(net[::2], real):
        layer.weight.data = weight
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.4f} first layer's gradient {net[0].weight.grad.norm().item():.4f}")
