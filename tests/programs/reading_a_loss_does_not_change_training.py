"""Two seeded runs end with identical weights, whether or not they log, and whether or not one is resumed."""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F


def run(log=False, resume=False):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(20, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 5))
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)
    for step in range(8):
        if resume and step == 4:
            net, optimizer = copy.deepcopy((net, optimizer))
        optimizer.zero_grad()
        loss = F.cross_entropy(net(torch.randn(48, 20)), torch.randint(5, (48,)))
        if log:
            loss.item()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        if log:
            norm.item()
        optimizer.step()
    return nn.utils.parameters_to_vector(net.parameters()).detach()


torch.use_deterministic_algorithms(True)
quiet = run()
print("size", f"{quiet.norm().item():.3f}")
print("repeated", torch.equal(run(), quiet))
print("logged", torch.equal(run(log=True), quiet))
print("resumed", torch.equal(run(resume=True), quiet))
