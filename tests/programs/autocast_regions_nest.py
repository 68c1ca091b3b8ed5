"""Nested autocast regions set each product's precision in both passes, wherever the result is read."""

import torch
import torch.nn as nn

torch.manual_seed(0)
first, second = nn.Linear(16, 16), nn.Linear(16, 4)
x = torch.randn(8, 16)


def fits(t, dtype):
    return torch.equal(t, t.to(dtype).float())


for dtype in torch.bfloat16, torch.float16, torch.bfloat16:
    first.zero_grad(), second.zero_grad()
    early = first(x)
    with torch.autocast("cpu", dtype=dtype):
        with torch.no_grad():
            target = first(x)
        hidden = first(x)
        with torch.autocast("cpu", enabled=False):
            out = second(hidden.float())
        loss = nn.functional.mse_loss(out, target[:, :4])
        print("read inside", early.dtype, fits(early, dtype))
    loss.backward()
    print(
        hidden.dtype,
        out.dtype,
        loss.dtype,
        first.weight.grad.dtype,
        fits(first.weight.grad, dtype),
        fits(second.weight.grad, dtype),
        f"{loss.item():.2f}",
    )
