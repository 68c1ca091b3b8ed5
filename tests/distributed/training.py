"""Training runs. On braze they are shared among ranks; on PyTorch, one process takes each whole batch."""

import contextlib
import copy
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
BATCH = 8
F = nn.functional


def built(kind):
    """Each rank draws other weights, so only the initial broadcast can make them agree."""
    torch.manual_seed(RANK)
    return kind()


def wrapped(model, **options):
    return nn.parallel.DistributedDataParallel(model, **options) if SIZE > 1 else model


def batch(step):
    random = np.random.default_rng(step)
    return torch.tensor(random.normal(size=(BATCH, 6)).astype("float32")), torch.tensor(
        random.integers(5, size=BATCH)
    )


def loss_of(model, step):
    inputs, labels = (x[RANK::SIZE] for x in batch(step))
    return F.cross_entropy(model(inputs), labels)


def state_of(model):
    return {name: np.array(x.tolist()) for name, x in model.state_dict().items()}


class Tied(nn.Module):
    """Its first parameter is used twice, and its layers run in another order than they were made in."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(5, 6) / 3)
        self.late, self.early = nn.Linear(24, 6), nn.Linear(5, 24)
        self.scale = nn.Parameter(torch.ones((), dtype=torch.float64))
        self.frozen = nn.Parameter(torch.randn(24), requires_grad=False)

    def forward(self, x):
        hidden = torch.tanh(self.early(F.linear(x, self.table)) + self.frozen)
        return F.linear(checkpoint(self.late, hidden, use_reentrant=False), self.table) * self.scale


def plain(folder):
    """Small buckets, clipping, a penalty recorded before the forward pass, and only rank 0 reading."""
    model = built(Tied)
    parallel, optimizer = wrapped(model, bucket_cap_mb=1e-4), torch.optim.AdamW(model.parameters(), lr=0.01)
    plans = []
    for step in range(6):
        loss = 0.1 * model.late.weight.square().sum() + loss_of(parallel, step)
        if RANK == 0:
            assert loss.item() > 0
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        plans += [torch.debug.counters().plans_built] if SIZE > 1 else []
    assert len(set(plans[2:])) <= 1, plans
    return state_of(model) | {"gradient": np.array(model.table.grad.tolist())}


def perceptron():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 5))


def accumulated(folder):
    model = built(perceptron)
    parallel, optimizer = wrapped(model), torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(0, 9, 3):
        with parallel.no_sync() if SIZE > 1 else contextlib.nullcontext():
            loss_of(parallel, step).backward()
        if SIZE > 1 and step == 0:
            dist.all_gather_object(local := [None] * SIZE, model[2].bias.grad.tolist())
            assert local[0] != local[1]
        loss_of(parallel, step + 1).backward()
        loss_of(parallel, step + 2).backward(inputs=list(model.parameters()))
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    return state_of(copy.deepcopy(parallel).module if SIZE > 1 else model)


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(6, 5) for _ in range(3))

    def forward(self, x, head):
        return self.heads[head](x)


def unused(folder):
    """Even and odd rows take different heads, and no row takes the third, which must not even decay."""
    model = built(Routed)
    parallel = wrapped(model, find_unused_parameters=True, bucket_cap_mb=0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    for step in range(3):
        inputs, labels = batch(step)
        shares = [slice(0, None, 2), slice(1, None, 2)] if SIZE == 1 else [slice(RANK, None, SIZE)]
        optimizer.zero_grad()
        for rows in shares:
            loss = F.cross_entropy(parallel(inputs[rows], (rows.start + step) % 2), labels[rows])
            (loss / len(shares)).backward()
        optimizer.step()
    assert model.heads[2].weight.grad is None
    return state_of(model)


def buffers(folder):
    """Every rank ends with the statistics of the rows that rank 0 saw, here the first two of each batch."""
    model = built(lambda: nn.BatchNorm1d(6))
    parallel = wrapped(model)
    for step in range(0, 4, 2):
        # The second pass overwrites buffers that the first one's gradient may have saved.
        sum(parallel(batch(step + i)[0][2 * RANK : 2 * RANK + 2]).sum() for i in range(2)).backward()
    with torch.no_grad():
        parallel.eval()(batch(0)[0])
    return state_of(model)


def resumed(folder):
    """Go on for one epoch from the checkpoint in the folder, which any number of ranks may have written."""
    model = built(perceptron)
    parallel, optimizer = wrapped(model), torch.optim.Adam(model.parameters(), lr=0.01)
    path, epoch = folder / "checkpoint.pt", 0
    if path.exists():
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        epoch = saved["epoch"] + 1
    data = TensorDataset(*map(torch.cat, zip(*map(batch, range(3)))))
    sampler = DistributedSampler(data) if SIZE > 1 else DistributedSampler(data, 1, 0)
    sampler.set_epoch(epoch)
    for inputs, labels in DataLoader(data, BATCH // SIZE, sampler=sampler, num_workers=int(SIZE == 2)):
        optimizer.zero_grad()
        F.cross_entropy(parallel(inputs), labels).backward()
        optimizer.step()
    if RANK == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, path)
    return state_of(model)


RUNS = {run.__name__: run for run in (plain, accumulated, unused, buffers, resumed)}

if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name, run in RUNS.items():
        np.savez(Path(sys.argv[1], f"{name}-{SIZE}-{RANK}.npz"), **run(Path(sys.argv[1])))
    dist.destroy_process_group()
