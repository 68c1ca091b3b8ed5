"""A computed value compares equal to its own maximum or threshold, whenever either is read."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
a, b, w = torch.randn(300, 200), torch.randn(300, 200), torch.randn(200, 200)
makers = {
    "multiply and add": lambda: a * b + a / 3,
    "product": lambda: a @ w / 7 + b,
    "half product": lambda: (a.bfloat16() @ w.bfloat16()) / 7,
    "softmax": lambda: (a * 1.7).softmax(-1),
    "layer norm": lambda: F.layer_norm(a + b, (200,)) * b,
    "distance": lambda: -(a[:, None, :8] - w[None, :, :8]).square().sum(-1),
    "large distance": lambda: -(a[:, None, :40] - w[None, :, :40]).abs().mean(-1),
}
for name, make in makers.items():
    for peek in False, True:
        scores = make()
        best, fifth = scores.amax(-1, keepdim=True), scores.topk(5).values[:, -1:]
        if peek:
            best.tolist(), fifth.tolist()
        print(name, peek, int((scores == best).any(-1).sum()), int(((scores >= fifth).sum(-1) >= 5).sum()))
leaf = a.clone().requires_grad_()
pooled = (leaf * b + leaf.tanh()).amax(0)
pooled.tolist()
pooled.sum().backward()
print("one winner for each column", int((leaf.grad != 0).sum()), bool(leaf.grad.isfinite().all()))
