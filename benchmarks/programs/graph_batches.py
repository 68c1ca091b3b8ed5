"""Message passing over batches of small graphs, whose node and edge counts never repeat."""

import random

import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)
graphs = []
for _ in range(600):
    nodes = random.randint(8, 60)
    graphs.append((torch.randn(nodes, 16), torch.randint(nodes, (2, 3 * nodes)), nodes % 3))
layers = nn.ModuleList([nn.Linear(16, 64), nn.Linear(64, 64), nn.Linear(64, 64)])
head = nn.Linear(64, 3)
optimizer = torch.optim.Adam([*layers.parameters(), *head.parameters()], 3e-3)
for step in range(500):
    features, edges, labels = zip(*random.sample(graphs, 24))
    counts = torch.tensor([len(x) for x in features])
    offsets = counts.cumsum(0) - counts
    source, target = torch.cat([own + offset for own, offset in zip(edges, offsets.tolist())], 1)
    x, owner = torch.cat(features), torch.repeat_interleave(torch.arange(24), counts)
    degree = torch.bincount(target, minlength=len(x)).clamp(min=1).unsqueeze(1)
    for layer in layers:
        x = layer(x)
        x = (x + torch.zeros_like(x).index_add(0, target, x[source]) / degree).relu()
    pooled = torch.zeros(24, 64).index_add(0, owner, x) / counts[:, None]
    loss = nn.functional.cross_entropy(head(pooled), torch.tensor(labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step < 3:
        print(len(x), f"{loss.item():.4f}")
