"""Module hooks added or removed after the first calls take effect at the next call, forward and backward."""

import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
x, seen = torch.randn(5, 3, requires_grad=True), {}


def show(label):
    net.zero_grad()
    x.grad = None
    out = net(x).sum()
    out.backward()
    print(
        label,
        f"{out.item():.4f} {x.grad.sum().item():.4f} {net[0].weight.grad.sum().item():.4f}",
        {k: f"{v.sum().item():.4f}" for k, v in seen.items()},
    )
    seen.clear()


show("plain")
show("again")
handles = [
    net[0].register_forward_hook(lambda m, i, o: seen.update(live=o.detach(), copied=o.detach().clone()))
]
show("captured before an in-place step")
handles.append(net[2].register_forward_hook(lambda m, i, o: o[:, 0].zero_() is None or None))
show("unit silenced in place")
handles.append(net[2].register_forward_pre_hook(lambda m, i: (i[0] + 1,)))
show("input shifted")
handles.append(net[3].register_full_backward_hook(lambda m, gi, go: (gi[0].clamp(min=0),)))
show("guided gradient")
handles.append(net[4].register_full_backward_pre_hook(lambda m, go: (go[0] * 3,)))
show("scaled gradient")
handles.append(
    net[2].weight.register_post_accumulate_grad_hook(lambda p: seen.update(accumulated=p.grad.clone()))
)
show("after accumulation")
for handle in handles:
    handle.remove()
show("removed")
net[3].forward = lambda t: t * 2
show("forward replaced")
