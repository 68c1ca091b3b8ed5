"""Python numbers that change on every step, hundreds of times over, are honoured each time."""

import torch

x = torch.linspace(-1.0, 1.0, 8)
total = 0.0
for step in range(1, 401):
    total += (x * (step / 400) + 1 / step).square().sum().item()
print("changing factor", total)
n = torch.arange(8)
print("changing integer", sum(((n + step) % (step + 2)).sum().item() for step in range(150)))
print(
    "changing position", sum((x[step % 8] * torch.full((2,), step * 0.5)).sum().item() for step in range(150))
)
for value in (1, 1.0, True, 0, 0.0, 2, 2.5):
    result = n[:3] * value
    print("times", value, result.tolist(), result.dtype)
w = torch.zeros(8, requires_grad=True)
optimizer = torch.optim.AdamW([w], lr=0.01, weight_decay=0.1)
for step in range(120):
    optimizer.param_groups[0]["lr"] = 0.02 * min((step + 1) / 10, (120 - step) / 110)
    optimizer.param_groups[0]["betas"] = (0.95 - step / 1200, 0.99)
    optimizer.zero_grad()
    loss = ((w - 3 * x) ** 2).mean()
    loss.backward()
    optimizer.step()
    if step % 40 == 39:
        print("loss", loss.item())
print("weights", w[:3].tolist())
