"""Pyro's tutorials in small: a coin, a mixture, a Bayesian network, a flow, a Gaussian process, an HMM."""

import pyro
import pyro.contrib.gp as gp
import pyro.distributions as dist
import torch
from pyro import infer, poutine
from pyro.infer import autoguide
from pyro.nn import PyroModule, PyroSample
from torch import nn
from torch.distributions import constraints


def show(name, *values):
    print(name, [round(x, 3) for value in values for x in torch.as_tensor(value).flatten().tolist()])


def fit(model, guide, loss, *data, steps=3):
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    inference = infer.SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05}), loss)
    return [inference.step(*data) for _ in range(steps)]


def coin(flips):
    fairness = pyro.sample("fairness", dist.Beta(10.0, 10.0))
    with pyro.plate("flips", len(flips), subsample_size=4) as rows:
        pyro.sample("flip", dist.Bernoulli(fairness), obs=flips[rows])


def coin_guide(flips):
    shapes = pyro.param("shapes", torch.tensor([15.0, 12.0]), constraint=constraints.positive)
    pyro.sample("fairness", dist.Beta(*shapes))
    with pyro.plate("flips", len(flips), subsample_size=4):
        pass


@infer.config_enumerate
def mixture(points):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    scale = pyro.sample("scale", dist.LogNormal(0.0, 2.0))
    with pyro.plate("components", 2):
        means = pyro.sample("means", dist.Normal(0.0, 10.0))
    with pyro.plate("points", len(points)):
        which = pyro.sample("which", dist.Categorical(weights))
        pyro.sample("point", dist.Normal(means[which], scale), obs=points)


class Regression(PyroModule):
    def __init__(self):
        super().__init__()
        self.linear = PyroModule[nn.Linear](2, 1)
        self.linear.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 2]).to_event(2))

    def forward(self, x, y=None):
        noise = pyro.sample("noise", dist.Gamma(2.0, 2.0))
        mean = self.linear(x).squeeze(-1)
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(mean, noise), obs=y)


flips, points = torch.tensor([1.0, 1, 1, 0, 1, 0]), torch.tensor([0.0, 1, 10, 11, 12])
x = torch.linspace(-1, 1, 16).view(8, 2)
y = x.sum(1).sin()
show("coin", fit(coin, coin_guide, infer.TraceGraph_ELBO(), flips), pyro.param("shapes"))

guide = autoguide.AutoDelta(poutine.block(mixture, hide=["which"]))
show("mixture", fit(mixture, guide, infer.TraceEnum_ELBO(max_plate_nesting=1), points))
trained = poutine.replay(mixture, poutine.trace(guide).get_trace(points))
decoded = infer.infer_discrete(trained, temperature=0, first_available_dim=-2)
show("assignments", poutine.trace(decoded).get_trace(points).nodes["which"]["value"])

for family in autoguide.AutoMultivariateNormal, autoguide.AutoLowRankMultivariateNormal:
    model = Regression()
    guide = family(model)
    show(family.__name__, fit(model, guide, infer.Trace_ELBO(), x, y))
show("quantiles", guide.quantiles([0.25, 0.75])["noise"])
show("predictive", infer.Predictive(model, guide=guide, num_samples=4)(x)["y"].mean(0))
pyro.get_param_store().save("parameters.pt")

pyro.set_rng_seed(0)
chain = infer.MCMC(infer.HMC(Regression(), num_steps=2, full_mass=True), 6, 4, disable_progbar=True)
chain.run(x, y)
show("chain", chain.get_samples()["noise"].mean(), chain.diagnostics()["noise"]["r_hat"])

pyro.set_rng_seed(0)
layers = [dist.transforms.spline_coupling(2), dist.transforms.affine_autoregressive(2)]
flow = dist.TransformedDistribution(dist.Normal(torch.zeros(2), 1.0).to_event(1), layers)
flow.log_prob(x).mean().backward()
show("flow", flow.log_prob(x[:2]), flow.sample(), next(layers[0].parameters()).grad.norm())

pyro.clear_param_store()
process = gp.models.SparseGPRegression(x, y, gp.kernels.Matern32(2), x[::3].clone(), jitter=1e-4)
show("process", gp.util.train(process, num_steps=2), *process(x[:2]))

pyro.set_rng_seed(0)
noise = dist.MultivariateNormal(torch.zeros(2), torch.eye(2))
discrete = dist.DiscreteHMM(torch.randn(3), torch.randn(3, 3), dist.Normal(torch.randn(3), 1.0))
gaussian = dist.GaussianHMM(noise, 0.9 * torch.eye(2), noise, torch.eye(2), noise)
show("chains", discrete.log_prob(y), gaussian.log_prob(x), gaussian.filter(x).mean)
