"""Hooks carried over to a replacement layer through its hook table run there."""

import torch
import torch.nn as nn

net = nn.Sequential(nn.ReLU(), nn.Identity())
net[0].register_forward_hook(lambda module, arguments, output: output * 10)
x = torch.tensor([-1.0, 2.0])
print("before", net(x).tolist())
replacement = nn.LeakyReLU(0.5)
replacement._forward_hooks.update(net[0]._forward_hooks)
net[0] = replacement
print("after", net(x).tolist())
