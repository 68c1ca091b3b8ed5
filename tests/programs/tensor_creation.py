"""Factory functions: constant, ranged, random, and modelled on an existing tensor."""

import torch

torch.manual_seed(1)

blank = torch.empty(5, 3)
print(blank.shape, blank.dtype, blank.fill_(2)[0])
print(torch.ones(2, 3))
print(torch.zeros((2, 3)))
print(torch.zeros(5, 3, dtype=torch.long))
print(torch.ones(2, dtype=torch.float64, device="cpu"))
print(torch.full((3, 2), 42), torch.full((2,), 0.5), torch.full((2,), True))
print(torch.eye(3))
print(torch.eye(2, 3, dtype=torch.int))
print(torch.arange(4), torch.arange(1, 19, 3), torch.arange(1.0, 8.0))
print(torch.arange(1, 0, -0.25), torch.arange(0))
print(torch.linspace(1, 10, 3), torch.linspace(-1, 1, steps=5))

uniform = torch.rand(size=(3, 4))
print((uniform, uniform.dtype, uniform.shape, uniform.ndim))
print(torch.rand(5, 3))
print(torch.randn(2, 3))
print(torch.randn(4, 5))
print(torch.randperm(5))
print(torch.randint(5, (3, 5)))
print(torch.randint(0, 2, (2, 5), dtype=torch.float32))
print(torch.empty(4).uniform_(-3, 3))
print(torch.empty(4).normal_(10, 2))
print(torch.rand(3, dtype=torch.float64))

# new_* and *_like inherit dtype and device unless told otherwise.
empty_ints = torch.tensor((), dtype=torch.int32)
print(empty_ints)
print(empty_ints.new_ones((2, 3)))
print(empty_ints.new_zeros(2), empty_ints.new_full((2,), 7), empty_ints.new_tensor([1, 2]))
print(empty_ints.new_empty(4, 2).shape, torch.empty_like(empty_ints).dtype)
doubles = uniform.new_ones(5, 3, dtype=torch.float64)
print(doubles)
print(torch.randn_like(doubles, dtype=torch.float))
print(torch.rand_like(uniform[0]))
print(torch.ones_like(doubles[0]), torch.zeros_like(uniform[0]), torch.full_like(uniform[0], 9))

# The same seed restarts the same stream.
torch.manual_seed(2022)
first = torch.rand(3)
torch.manual_seed(2022)
print(first, torch.equal(first, torch.rand(3)), torch.equal(first, torch.rand(3)))

draws = torch.normal(5.0, 2.0, size=(20000,))
print(draws.shape, abs(draws.mean().item() - 5) < 0.1, abs(draws.std().item() - 2) < 0.1)
centres = torch.tensor([0.0, 100.0, 200.0])
near = torch.normal(mean=centres, std=torch.full((3,), 0.1))
print(near.shape, near.dtype, bool(((near - centres).abs() < 1).all()))
