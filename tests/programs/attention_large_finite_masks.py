"""A row hidden by a large finite mask attends evenly, and its gradients stay those of that softmax."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
for length in 6, 150:
    for fill in -1e4, -1e9, torch.finfo(torch.float32).min:
        q, k, v = (torch.randn(2, 2, length, 16, requires_grad=True) for _ in range(3))
        seen = torch.ones(length, length, dtype=torch.bool).tril() & (torch.arange(length) >= 2)
        mask = torch.zeros(length, length).masked_fill(~seen, fill)
        out = (q @ k.mT / 4 + mask).softmax(-1) @ v
        out.sin().sum().backward()
        print(length, "by hand", *(f"{t.abs().mean().item():.3f}" for t in (out, q.grad, k.grad, v.grad)))
        q.grad = k.grad = v.grad = None
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        out[:, :, 2:].sin().sum().backward()
        print(length, "built in", *(f"{t.abs().mean().item():.3f}" for t in (out, q.grad, k.grad, v.grad)))
