"""GPyTorch's other models: variational, multitask, interpolated on a grid, and solved iteratively."""

import gpytorch
import torch
from gpytorch import distributions, kernels, likelihoods, means, mlls, settings, variational

torch.manual_seed(0)
x = torch.linspace(0, 1, 24, dtype=torch.float64)
y = (6 * x).sin() + 0.1 * torch.randn(24)
new = torch.tensor([0.25, 0.8], dtype=torch.float64)


class Exact(gpytorch.models.ExactGP):
    def __init__(self, y, likelihood, mean, kernel, normal=distributions.MultivariateNormal):
        super().__init__(x, y, likelihood)
        self.mean, self.kernel, self.normal = mean, kernel, normal

    def forward(self, points):
        return self.normal(self.mean(points), self.kernel(points))


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self, likelihood):
        posterior = variational.CholeskyVariationalDistribution(6)
        super().__init__(variational.VariationalStrategy(self, x[::4], posterior))
        self.likelihood, self.mean = likelihood, means.ConstantMean()
        self.kernel = kernels.ScaleKernel(kernels.MaternKernel(), gpytorch.priors.LogNormalPrior(0, 1))

    def forward(self, points):
        return distributions.MultivariateNormal(self.mean(points), self.kernel(points))


def report(name, model, targets):
    if isinstance(model.double(), Exact):
        objective = mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    else:
        objective = mlls.VariationalELBO(model.likelihood, model, len(x))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        loss = -objective(model(x), targets)
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        predicted = model.likelihood(model.eval()(new))
        values = torch.cat([loss.view(1), predicted.mean.flatten(), predicted.variance.flatten()])
    print(name, [round(value, 3) for value in values.tolist()])
    return model


def exact(kernel):
    return Exact(y, likelihoods.GaussianLikelihood(), means.ConstantMean(), kernel)


report("variational", Variational(likelihoods.GaussianLikelihood()), y)
report("classifier", Variational(likelihoods.BernoulliLikelihood()), (y > 0).double())
both = torch.stack([y, x.cos()], 1)
tasks = means.MultitaskMean(means.ConstantMean(), 2), kernels.MultitaskKernel(kernels.RBFKernel(), 2)
noise = likelihoods.MultitaskGaussianLikelihood(2)
report("multitask", Exact(both, noise, *tasks, distributions.MultitaskMultivariateNormal), both)
model = report("sum", exact(kernels.PeriodicKernel() + kernels.LinearKernel()), y)
print("fantasy", round(model.get_fantasy_model(new, new.sin())(new).mean.sum().item(), 3))
report("grid", exact(kernels.GridInterpolationKernel(kernels.RBFKernel(), 12, 1)), y)
with settings.max_cholesky_size(0), settings.fast_pred_var(), settings.min_preconditioning_size(10):
    report("iterative", exact(kernels.RBFKernel()), y)
