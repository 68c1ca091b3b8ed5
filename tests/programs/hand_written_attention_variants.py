"""Computations that only resemble attention keep their own meaning."""

import torch

torch.manual_seed(0)
n = 48
future = torch.ones(n, n, dtype=torch.bool).triu(1)
empty_rows = future | (torch.arange(n) < 3)


def shifted(s):
    e = (s - s.amax(-1, keepdim=True)).exp()
    return e / (1 + e.sum(-1, keepdim=True))


forms = {
    "key not transposed": lambda q, k, v: (q @ k / 7).softmax(-1) @ v,
    "over queries": lambda q, k, v: (q @ k.mT / 7).masked_fill(future, -torch.inf).softmax(-2) @ v,
    "weights transposed": lambda q, k, v: (q @ k.mT / 7).masked_fill(future, -torch.inf).softmax(-1).mT @ v,
    "capped after the mask": lambda q, k, v: (
        (q @ k.mT / 7).masked_fill(future, -torch.inf).tanh().softmax(-1) @ v
    ),
    "negated after the mask": lambda q, k, v: (
        ((q @ k.mT / 7).masked_fill(future, -torch.inf) * -1).clamp(max=3).softmax(-1) @ v
    ),
    "smoothed": lambda q, k, v: ((q @ k.mT / 7).masked_fill(future, -torch.inf).softmax(-1) + 0.01) @ v,
    "plus one": lambda q, k, v: shifted((q @ k.mT / 7).masked_fill(future, -torch.inf)) @ v,
    "empty rows zeroed": lambda q, k, v: (
        (q @ k.mT / 7).masked_fill(empty_rows, -torch.inf).softmax(-1).nan_to_num(0.0) @ v
    ),
    "empty rows kept": lambda q, k, v: (q @ k.mT / 7).masked_fill(empty_rows, -torch.inf).softmax(-1) @ v,
    "sink column": lambda q, k, v: (
        torch.cat([(q @ k.mT / 7).masked_fill(future, -torch.inf), q[..., :1]], -1).softmax(-1)[..., :-1] @ v
    ),
    "two maps": lambda q, k, v: (
        ((q @ k.mT / 7).masked_fill(future, -torch.inf).softmax(-1) - 0.5 * (k @ q.mT / 7).softmax(-1)) @ v
    ),
}
for name, form in forms.items():
    q, k, v = (torch.randn(2, n, n, requires_grad=True) for _ in range(3))
    out = form(q, k, v)
    out[:, 3:].sin().sum().backward()
    print(
        name,
        *(
            f"{int(t.isnan().sum())} {t.nan_to_num(0.0).abs().mean().item():.4f}"
            for t in (out, q.grad, k.grad, v.grad)
        ),
    )
