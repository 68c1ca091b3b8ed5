"""An optimizer's step count is a tensor, so resetting every state tensor restarts its bias correction."""

import torch

w = torch.tensor([1.0, -2.0], requires_grad=True)
optimizer = torch.optim.Adam([w], lr=0.1)


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        w.square().sum().backward()
        optimizer.step()
    print([f"{v:.4f}" for v in w.tolist()], "step", float(optimizer.state[w]["step"]))


train(5)
for value in optimizer.state[w].values():
    if torch.is_tensor(value):
        value.zero_()
train(2)
