"""Pyro fits a regression by variational inference, and samples it with NUTS."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide

pyro.set_rng_seed(0)
x = torch.linspace(-1, 1, 20)
y = 2 * x + 0.1 * torch.randn(20)


def model():
    slope = pyro.sample("slope", dist.Normal(0.0, 3.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))
    with pyro.plate("rows", 20):
        pyro.sample("y", dist.Normal(slope * x, noise), obs=y)


guide = autoguide.AutoNormal(model)
inference = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
print([round(inference.step(), 1) for _ in range(30)][::10], round(guide.median()["slope"].item(), 2))
chain = MCMC(NUTS(model, max_tree_depth=3), num_samples=10, warmup_steps=20, disable_progbar=True)
chain.run()
print(round(chain.get_samples()["slope"].mean().item()))
