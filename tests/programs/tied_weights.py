"""A parameter used in several places is one tensor: its gradients add up and it is updated once."""

import torch
import torch.nn as nn
import torch.nn.functional as F

embed, mix, head = nn.Embedding(4, 2), nn.Linear(2, 2, bias=False), nn.Linear(2, 4, bias=False)
head.weight = embed.weight
model = nn.Sequential(embed, mix, nn.Tanh(), mix, head).to("cpu")
with torch.no_grad():
    embed.weight.copy_(torch.linspace(-1.0, 1.1, 8).view(4, 2))
    mix.weight.copy_(torch.tensor([[0.9, -0.4], [0.3, 0.7]]))
print("parameters", len(list(model.parameters())), "saved", list(model.state_dict()))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
tokens, targets = torch.tensor([0, 2, 2]), torch.tensor([1, 3, 0])
for step in range(3):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(tokens), targets)
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
print("table gradient", embed.weight.grad.tolist())
print("reused layer", mix.weight.tolist())
saved = {name: value.clone() for name, value in model.state_dict().items()}
model.double()
print("tied after a cast", head.weight is embed.weight, head.weight.dtype)
with torch.no_grad():
    head.weight[0] = 5.0
print("write through the other name", embed(tokens[:1]).tolist())
model.load_state_dict(saved)
print("tied after loading", head.weight is embed.weight, head.weight[0].tolist())
