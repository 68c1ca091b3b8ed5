"""Deep copies and pickles are independent of their source and keep the sharing inside them."""

import copy
import io
import pickle

import torch
import torch.nn as nn


def through_file(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    stream.seek(0)
    return torch.load(stream, weights_only=False)


def double_output(module, arguments, output):
    return output * 2


ways = {"deepcopy": copy.deepcopy, "pickle": lambda v: pickle.loads(pickle.dumps(v)), "file": through_file}
for name, way in ways.items():
    torch.manual_seed(1)
    net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    net[2].weight = net[0].weight
    net[2].register_forward_hook(double_output)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.1)
    x = torch.randn(6, 3)
    (net(x) - x).square().mean().backward()
    net[0].bias.requires_grad_(False).grad = None
    optimizer.step()
    twin, twin_optimizer = way((net, optimizer))
    with torch.no_grad():
        net[0].weight.zero_()
    print(name, twin[2].weight is twin[0].weight, twin[0].bias.requires_grad, twin[0].weight.grad is None)
    twin_optimizer.zero_grad()
    (twin(x) - x).square().mean().backward()
    twin_optimizer.step()
    print(
        name,
        twin[0].weight.sum().item(),
        twin[1].num_batches_tracked.item(),
        net[1].num_batches_tracked.item(),
    )
    base = torch.arange(6.0) * 2
    whole, part = way([base, base[2:].view(2, 2).t()])
    part.add_(100)
    print(name, part.tolist(), part.stride(), base.tolist(), whole.tolist() if name != "pickle" else "")
    generator = torch.Generator().manual_seed(5)
    torch.rand(2, generator=generator)
    other = way(generator)
    print(name, torch.rand(2, generator=other).tolist(), torch.rand(2, generator=generator).tolist())
shallow = copy.copy(base)
shallow[0] = -1
print("shallow copy shares", base[0].item())
leaf = torch.ones(2, requires_grad=True)
(leaf * 3).sum().backward()
print("leaf gradient copied", copy.deepcopy(leaf).grad.tolist())
