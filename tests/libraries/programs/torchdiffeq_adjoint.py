"""torchdiffeq solves a neural ODE, and differentiates it directly and by the adjoint method."""

import torch
import torchdiffeq
from torch import nn


class Field(nn.Linear):
    def forward(self, time, state):
        return super().forward(state).tanh()


torch.manual_seed(0)
field, start = Field(2, 2), torch.randn(3, 2)
for solve in torchdiffeq.odeint, torchdiffeq.odeint_adjoint:
    field.zero_grad()
    path = solve(field, start, torch.linspace(0, 1, 4), rtol=1e-5, atol=1e-6)
    path.square().mean().backward()
    print(round(path[-1].sum().item(), 3), round(field.weight.grad.norm().item(), 3))
