"""GPyTorch fits an exact Gaussian process and predicts with it."""

import gpytorch
import torch

torch.manual_seed(0)
x = torch.linspace(0, 1, 30)
y = (6 * x).sin() + 0.1 * torch.randn(30)


class Process(gpytorch.models.ExactGP):
    def __init__(self):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, points):
        return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))


model = Process()
evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
optimizer = torch.optim.Adam(model.parameters(), 0.1)
for _ in range(10):
    optimizer.zero_grad()
    loss = -evidence(model(x), y)
    loss.backward()
    optimizer.step()
with torch.no_grad(), gpytorch.settings.fast_pred_var():
    predicted = model.likelihood(model.eval()(torch.tensor([0.25, 0.8])))
    print(
        round(loss.item(), 3), [round(v, 3) for v in [*predicted.mean.tolist(), *predicted.variance.tolist()]]
    )
