"""Attention gives the same values and gradients for every form of mask, with zeros for rows that see nothing."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)


def show(label, queries, keys, heads=4, **options):
    q = torch.randn(2, 4, queries, 16, requires_grad=True)
    k, v = (torch.randn(2, heads, keys, 16, requires_grad=True) for _ in range(2))
    out = F.scaled_dot_product_attention(q, k, v, **options)
    out.sin().sum().backward()
    print(
        label,
        int((out == 0).all(-1).sum()),
        *(f"{t.abs().mean().item():.4f}" for t in (out, q.grad, k.grad, v.grad)),
    )


for queries, keys in (5, 7), (70, 133):
    keep = torch.rand(2, 1, queries, keys) > 0.4
    keep[0, 0, 1] = keep[1, 0, -3:] = False
    show("boolean", queries, keys, attn_mask=keep)
    show("minus infinity", queries, keys, attn_mask=torch.zeros(keep.shape).masked_fill(~keep, -torch.inf))
    show(
        "one sample all padding",
        queries,
        keys,
        attn_mask=torch.tensor([True, False]).view(2, 1, 1, 1).expand(2, 1, 1, keys),
    )
    show("causal, more keys", queries, keys, is_causal=True)
    show("causal, more queries", keys, queries, is_causal=True)
    show("grouped", queries, keys, heads=2, attn_mask=keep, enable_gqa=True, scale=0.7)
    bias = torch.randn(4, 1, keys, requires_grad=True)
    show("learned bias", queries, keys, attn_mask=bias)
    print("bias gradient", f"{bias.grad.abs().mean().item():.4f}")
