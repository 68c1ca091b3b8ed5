"""A gradient reads what its operation saved, so edits through .data after the forward pass reach exactly those."""

import torch
import torch.nn.functional as F

functions = {
    "linear": lambda x, w: F.linear(x, w),
    "batched product": lambda x, w: x.expand(2, 4, 4) @ w.expand(2, 4, 4),
    "einsum": lambda x, w: torch.einsum("ij,jk->ik", x, w),
    "convolution": lambda x, w: F.conv1d(x[None], w[:, :, None]),
    "layer norm": lambda x, w: F.layer_norm(x, (4,), w[0]),
    "batch norm": lambda x, w: F.batch_norm(x, None, None, w[0], training=True),
    "group norm": lambda x, w: F.group_norm(x, 1, w[0]),
    "prelu": lambda x, w: F.prelu(x, w[0]),
    "product": lambda x, w: x * w,
    "exponential": lambda x, w: x * w.exp(),
}
for name, function in functions.items():
    torch.manual_seed(0)
    x, w = torch.randn(4, 4, requires_grad=True), torch.randn(4, 4, requires_grad=True)
    loss = function(x, w).sin().sum()
    w.data.clamp_(-0.1, 0.1)
    loss.backward()
    print(name, f"{x.grad.norm().item():.4f} {w.grad.norm().item():.4f}")
