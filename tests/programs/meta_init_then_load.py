"""A model built on the meta device takes real weights by assignment or after to_empty, and then trains."""

import torch
import torch.nn as nn


def build():
    return nn.Sequential(
        nn.Embedding(7, 4),
        nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True),
        nn.Flatten(),
        nn.BatchNorm1d(12),
        nn.Linear(12, 2),
    )


def train(label, net):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        loss = net(tokens).square().mean()
        loss.backward()
        optimizer.step()
    print(
        label,
        f"{loss.item():.4f}",
        "source now",
        f"{source[4].weight.sum().item():.4f}",
        source[3].num_batches_tracked.item(),
    )


torch.manual_seed(0)
source, tokens = build(), torch.randint(7, (5, 3))
with torch.device("meta"):
    first, second, third = build(), build(), build()
print("no draws on meta", torch.rand(1).item(), first(tokens.to("meta")).shape)
first.to_empty(device="cpu").load_state_dict(source.state_dict())
train("copied", first)
second.load_state_dict(source.state_dict(), assign=True)
train("assigned", second)
third[0].requires_grad_(False)
third.load_state_dict(
    {k: v.double() if v.is_floating_point() else v.clone() for k, v in source.state_dict().items()},
    assign=True,
)
print(third[0].weight.dtype, third[0].weight.requires_grad, third[4].weight.requires_grad)
train("assigned as double", third)
