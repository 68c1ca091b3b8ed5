"""Probability distributions: densities, moments, sampling and reparameterised gradients."""

import torch
from torch.distributions import (
    Bernoulli,
    Categorical,
    Exponential,
    MultivariateNormal,
    Normal,
    Uniform,
    kl_divergence,
)

torch.manual_seed(15)
COUNT = 20000


def near(measured, expected, tolerance=0.1):
    return bool(((measured - expected).abs() < tolerance).all())


bell = Normal(torch.tensor([0.0, 2.0]), torch.tensor([1.0, 0.5]))
print(bell.batch_shape, bell.event_shape, bell.mean, bell.stddev, bell.variance)
point = torch.tensor([0.5, 1.5])
print(bell.log_prob(point), bell.cdf(point), bell.icdf(torch.tensor(0.975)), bell.entropy())
draws = bell.sample((COUNT,))
print(draws.shape, near(draws.mean(0), bell.mean), near(draws.std(0), bell.stddev))
print(kl_divergence(bell, Normal(0.0, 2.0)))

flat = Uniform(-1.0, 3.0)
draws = flat.sample((COUNT,))
print(flat.mean, flat.variance, flat.log_prob(torch.tensor(0.0)), flat.sample().shape)
print(bool(draws.min() >= -1), bool(draws.max() <= 3), near(draws.mean(), 1))

coin = Bernoulli(probs=torch.tensor(0.3))
flips = coin.sample((COUNT,))
print(coin.logits, coin.log_prob(torch.tensor([0.0, 1.0])), coin.entropy())
print(flips.unique(), near(flips.mean(), 0.3, 0.02))

die = Categorical(torch.tensor([1.0, 2.0, 5.0]))
rolls = die.sample((COUNT,))
print(die.probs, die.logits, die.log_prob(torch.tensor([0, 2])), die.entropy())
print(rolls.dtype, near(torch.bincount(rolls) / COUNT, die.probs, 0.02))
print(Categorical(logits=torch.zeros(4, 3)).sample().shape)

wait = Exponential(torch.tensor(2.0))
print(wait.mean, wait.log_prob(torch.tensor(1.0)), near(wait.sample((COUNT,)).mean(), 0.5))

joint = MultivariateNormal(torch.zeros(2), torch.tensor([[2.0, 0.5], [0.5, 1.0]]))
print(joint.event_shape, joint.log_prob(point), joint.sample((3,)).shape)

# rsample is differentiable, sample is not, and log_prob always is.
centre = torch.tensor(1.0, requires_grad=True)
learned = Normal(centre, 2.0)
print(learned.sample().requires_grad, learned.rsample().requires_grad)
learned.rsample((8,)).sum().backward()
print(centre.grad, torch.autograd.grad(learned.log_prob(torch.tensor(3.0)), centre))

try:
    Normal(0.0, -1.0)
except Exception as error:
    print("negative scale", type(error).__name__)
