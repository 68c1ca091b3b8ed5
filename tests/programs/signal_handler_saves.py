"""A signal handler may save a checkpoint, as on preemption, wherever it interrupts training."""

import io
import signal

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64))
optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(32, 64)


def save(*_):
    torch.save(model.state_dict(), io.BytesIO())
    signal.setitimer(signal.ITIMER_REAL, 0.003)


signal.signal(signal.SIGALRM, save)
for step in range(3000):
    if step == 10:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
    loss = (model(x) - x).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
signal.signal(signal.SIGALRM, signal.SIG_IGN)
print("finished")
