"""Fitting a noisy line twice: with hand-derived gradients, then with autograd."""

import numpy as np
import torch

DEVICE = torch.device("cpu")
STEPS = 500


def draw(count):
    """Points on y = 2x + 3, lifted by uniform noise."""
    xs = 5 * torch.rand(count, 1, device=DEVICE)
    return xs, 2 * xs + 3 + torch.rand(count, 1, device=DEVICE)


def predict(xs, slope, offset):
    return xs.mm(slope) + offset.expand_as(xs)


def report(step, slope, offset):
    ruler = torch.arange(0, 6).float().view(-1, 1)
    line = predict(ruler, slope, offset).detach().numpy()
    xs, ys = draw(32)
    gap = np.abs(predict(xs, slope, offset).detach().numpy() - ys.numpy()).mean()
    print(f"step {step}: line from {line[0, 0]:.3f} to {line[-1, 0]:.3f}, mean gap {gap:.3f}")


torch.manual_seed(2022)
slope, offset = torch.rand(1, 1).to(DEVICE), torch.rand(1, 1).to(DEVICE)
for step in range(STEPS):
    xs, ys = draw(4)
    residual = predict(xs, slope, offset) - ys
    loss = (0.5 * residual**2).mean()
    slope.sub_(0.02 * xs.t().mm(residual))
    offset.sub_(0.02 * residual.sum())
    if step % 50 == 0:
        report(step, slope, offset)
print(f"by hand: slope {slope.item():.3f}, offset {offset.item():.3f}, loss {loss:.3f}")

torch.manual_seed(2022)
slope = torch.rand(1, 1, requires_grad=True)
offset = torch.rand(1, 1, requires_grad=True)
history = np.zeros(STEPS)
for step in range(STEPS):
    xs, ys = draw(4)
    loss = (0.5 * (predict(xs, slope, offset) - ys) ** 2).sum()
    history[step] = loss.item()
    loss.backward()
    for parameter in (slope, offset):
        parameter.data.sub_(0.03 * parameter.grad.data)
        parameter.grad.data.zero_()
    if step % 50 == 0:
        report(step, slope, offset)
print(f"autograd: slope {slope.item():.3f}, offset {offset.item():.3f}")
print(f"first loss {history[0]:.2f}, mean of the last hundred {history[-100:].mean():.3f}")
print(slope, offset.grad)

# Updating a tracked leaf directly, or handing tracked values to NumPy, is refused.
for label, attempt in [
    ("update without .data", lambda: slope.sub_(0.03 * slope.grad.data)),
    ("numpy without detach", lambda: predict(xs, slope, offset).numpy()),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
