"""Running averages of weights, built in or by hand, keep each step's values though nothing reads them."""

import copy

import torch
import torch.nn as nn
from torch.optim.swa_utils import SWALR, AveragedModel, get_ema_multi_avg_fn, update_bn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.2, momentum=0.8)
schedule = SWALR(optimizer, swa_lr=0.05, anneal_epochs=4)
equal, decayed = (
    AveragedModel(net),
    AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(0.7), use_buffers=True),
)
teacher, live, history = copy.deepcopy(net).requires_grad_(False), net.state_dict(), []
batches = torch.randn(8, 10, 3)
for x in batches:
    optimizer.zero_grad()
    (net(x) - x[:, :1] * x[:, 1:2]).square().mean().backward()
    optimizer.step()
    schedule.step()
    equal.update_parameters(net)
    decayed.update_parameters(net)
    torch._foreach_lerp_(list(teacher.parameters()), [p.detach() for p in net.parameters()], 0.3)
    history.append(live["3.weight"].clone())
update_bn(batches, equal)
print(
    "equal average",
    torch.allclose(equal.module[3].weight, torch.stack(history).mean(0), atol=1e-6),
    equal.n_averaged.item(),
)
for name, model in ("equal", equal), ("decayed", decayed), ("teacher", teacher), ("net", net):
    print(name, f"{model.eval()(batches[0]).sum().item():.4f}")
for p, q in zip(net.parameters(), teacher.parameters()):
    p.data, q.data = q.data, p.data
print(
    "swapped",
    f"{net(batches[0]).sum().item():.4f} {live['3.weight'].sum().item():.4f} {teacher[3].weight.sum().item():.4f}",
)
