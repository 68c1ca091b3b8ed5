"""A random tensor is fixed when it is made: it does not depend on when, whether or how often it is read."""

import torch


def draws():
    torch.manual_seed(11)
    return [
        torch.rand(64),
        torch.rand(64),
        torch.randn(64),
        torch.randint(0, 1000, (64,)),
        torch.randperm(64),
    ]


forward = [t.tolist() for t in draws()]
backward = [t.tolist() for t in reversed(draws())][::-1]
print("read order is irrelevant", forward == backward)
print("equal calls differ", forward[0] != forward[1])
print("unread draws still count", draws()[1].tolist() == forward[1])
print("permutation", sorted(forward[4]) == list(range(64)))
pending = draws()
torch.manual_seed(12)
other = torch.rand(64)
print("reseeding leaves old draws", pending[0].tolist() == forward[0], other.tolist() != forward[0])
noise = torch.rand(64)
total, doubled = noise.double().sum(), noise * 2
print(
    "one draw in every use",
    torch.equal(doubled, noise + noise),
    abs(total.item() - sum(noise.tolist())) < 1e-9,
)
print("two draws do not cancel", (torch.randn(64) - torch.randn(64)).abs().sum().item() > 1)
state = torch.get_rng_state()
first = torch.rand(64)
torch.set_rng_state(state)
print("restored state repeats", torch.equal(torch.rand(64), first))
torch.manual_seed(11)
torch.rand(64, generator=torch.Generator().manual_seed(1))
print("own generator leaves the global one", torch.rand(64).tolist() == forward[0])
