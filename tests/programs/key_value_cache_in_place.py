"""Decoding through a cache that is written, rolled and reordered in place matches attending to the whole history."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
steps, size = 20, 8
q, k, v = torch.randn(3, 3, 2, steps, 16).unbind()
for style in "slice", "index_copy", "scatter", "shift":
    cache = torch.zeros(2, 3, 2, size, 16)
    keys, values = cache
    position, outputs = torch.zeros(1, dtype=torch.long), []
    for t in range(steps):
        new = torch.stack([k[:, :, t : t + 1], v[:, :, t : t + 1]])
        if style == "slice":
            cache[:, :, :, t % size : t % size + 1] = new
        elif style == "index_copy":
            cache.index_copy_(3, position % size, new)
        elif style == "scatter":
            cache.scatter_(3, (position % size).expand(new.shape), new)
        else:
            cache[:, :, :, 1:] = cache[:, :, :, :-1].clone()
            cache[:, :, :, :1] = new
        live = (torch.arange(size) <= position).view(1, size)
        outputs.append(F.scaled_dot_product_attention(q[:, :, t : t + 1], keys, values, attn_mask=live))
        position += 1
        if t % 7 == 6:
            outputs[-1].sum().item()
    distance = torch.arange(steps)[:, None] - torch.arange(steps)
    whole = F.scaled_dot_product_attention(q, k, v, attn_mask=(distance >= 0) & (distance < size))
    before = keys.sum((1, 2, 3))
    cache.copy_(cache.index_select(1, torch.tensor([2, 0, 0])))
    print(
        style,
        torch.allclose(torch.cat(outputs, 2), whole, atol=1e-5),
        *(f"{x:.3f}" for x in [*before.tolist(), *keys.sum((1, 2, 3)).tolist()]),
    )
