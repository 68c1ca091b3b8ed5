"""An ordinary differential equation, solved with steps that the error estimate accepts or refuses."""

import torch

torch.manual_seed(0)


def slope(state):
    position, speed = state.unbind(-1)
    return torch.stack([speed, 2 * (1 - position**2) * speed - position], -1)


for system in range(12):
    state, time, step, path = torch.randn(8 + 5 * system, 2, dtype=torch.float64), 0.0, 0.1, []
    while time < 10:
        first = slope(state)
        second = slope(state + step / 2 * first)
        third = slope(state + 0.75 * step * second)
        proposal = state + step * (2 * first + 3 * second + 4 * third) / 9
        error = step * (-5 * first / 72 + second / 12 + third / 9 - slope(proposal) / 8)
        ratio = (error.abs() / (1e-5 + 1e-5 * proposal.abs())).max().item()
        if ratio <= 1:
            state, time = proposal, time + step
            path.append(state)
        step *= min(4.0, max(0.2, 0.9 * ratio ** (-1 / 3)))
    if system < 3:
        print(len(path), f"{torch.stack(path).std().item():.4f}")
