"""A clock that stops after torch.cpu.synchronize() has seen the work."""

import time

import torch

torch.manual_seed(0)
a = torch.randn(700, 700) / 27
for _ in range(4):
    start, y = time.perf_counter(), a
    for _ in range(12):
        y = (y @ a).tanh()
    torch.cpu.synchronize()
    timed = time.perf_counter() - start
    y.sum().item()
print("the clock saw most of the work", timed > (time.perf_counter() - start) / 2)
