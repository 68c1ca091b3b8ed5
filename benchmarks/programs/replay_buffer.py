"""Q-learning: act on one state, store it in a ring of tensors, and learn from a sample of the ring."""

import copy

import numpy as np
import torch
from torch import nn

world = np.random.default_rng(0)
torch.manual_seed(0)
online = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
frozen, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-3)
room = 50_000
states, following = torch.zeros(room, 8), torch.zeros(room, 8)
actions, rewards, ended = torch.zeros(room, dtype=torch.long), torch.zeros(room), torch.zeros(room).bool()
state = world.normal(size=8)
for step in range(8000):
    if world.random() < 0.2:
        action = int(world.integers(4))
    else:
        with torch.no_grad():
            action = online(torch.as_tensor(state, dtype=torch.float32)[None]).argmax().item()
    after, done = 0.8 * np.roll(state, 1) + 0.1 * action + 0.1 * world.normal(size=8), world.random() < 0.02
    states[step], following[step] = torch.from_numpy(state), torch.from_numpy(after)
    actions[step], rewards[step], ended[step] = action, -abs(float(after[0])), bool(done)
    state = world.normal(size=8) if done else after
    if step >= 100 and step % 4 == 0:
        chosen = torch.randint(step, (64,))
        with torch.no_grad():
            goal = rewards[chosen] + 0.9 * frozen(following[chosen]).max(1).values * ~ended[chosen]
        values = online(states[chosen]).gather(1, actions[chosen, None]).squeeze(1)
        loss = nn.functional.smooth_l1_loss(values, goal)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        optimizer.step()
        if step < 112:
            print(f"{loss.item():.4f}")
    if step % 500 == 0:
        frozen.load_state_dict(online.state_dict())
