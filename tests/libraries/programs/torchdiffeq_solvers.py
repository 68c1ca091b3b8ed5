"""torchdiffeq's other solvers, an event, and a continuous flow whose state is a tuple."""

import torch
import torchdiffeq
from torch import nn

torch.set_default_dtype(torch.float64)
spiral, times = torch.tensor([[-0.1, 2.0], [-2.0, -0.1]]), torch.linspace(0, 0.5, 6)
for method in "rk4", "bosh3", "dopri8", "implicit_adams":
    path = torchdiffeq.odeint(lambda _, y: y**3 @ spiral, torch.eye(2)[0], times, rtol=1e-4, method=method)
    print(method, [round(value, 4) for value in path[-1].tolist()])

height = torch.tensor([10.0], requires_grad=True)
landing, _ = torchdiffeq.odeint_event(
    lambda _, state: (state[1], torch.full((1,), -9.8)),
    (height, torch.zeros(1)),
    torch.tensor(0.0),
    event_fn=lambda _, state: state[0],
    atol=1e-6,
)
print("event", round(landing.item(), 4), round(torch.autograd.grad(landing, height)[0].item(), 4))


class Flow(nn.Linear):
    def forward(self, time, state):
        with torch.enable_grad():
            z = state[0].requires_grad_()
            speed = super().forward(z).tanh()
            rows = [torch.autograd.grad(speed[:, i].sum(), z, create_graph=True)[0][:, i] for i in range(2)]
        return speed, -sum(rows)


torch.manual_seed(0)
flow, start = Flow(2, 2), (torch.randn(4, 2), torch.zeros(4))
z, change = torchdiffeq.odeint_adjoint(flow, start, torch.tensor([1.0, 0.0]), rtol=1e-4, atol=1e-4)
(z[-1].square().sum(1) / 2 + change[-1]).mean().backward()
print("flow", [round(value, 3) for value in flow.weight.grad.flatten().tolist()])
