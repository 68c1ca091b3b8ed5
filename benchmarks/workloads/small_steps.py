"""Training steps so small that Python overhead decides them. Each returns its loss and parameters."""

from typing import Any

import numpy as np

from benchmarks.workload import Step, Workload, normal, sizes


def linear_regression(batch: int, features: int) -> Workload:
    def build(torch: Any, device: str) -> Step:
        weight = torch.zeros(features, 1, device=device, requires_grad=True)
        bias = torch.zeros(1, device=device, requires_grad=True)

        def step(x: Any, target: Any) -> Any:
            loss = ((x @ weight + bias - target) ** 2).mean()
            loss.backward()
            with torch.no_grad():
                weight.sub_(0.01 * weight.grad)
                bias.sub_(0.01 * bias.grad)
            weight.grad = None
            bias.grad = None
            return loss.detach(), weight, bias

        return step

    return Workload(
        f"linear regression {sizes(batch, features)}",
        build,
        lambda random: [normal(random, (batch, features)), normal(random, (batch, 1))],
        flops=4 * batch * features,
        minimum_bytes=4 * (batch + 2) * (features + 1),
        input_sets=8,
        needs_autograd=True,
    )


def mlp_adam(batch: int, features: int, hidden: int, classes: int) -> Workload:
    def build(torch: Any, device: str) -> Step:
        nn = torch.nn
        model = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, classes)).to(device)
        parameters = list(model.parameters())
        random = np.random.default_rng(1)
        with torch.no_grad():
            for parameter in parameters:
                parameter.copy_(torch.tensor(0.03 * normal(random, tuple(parameter.shape)), device=device))
        optimizer = torch.optim.Adam(parameters, lr=1e-3)

        def step(x: Any, labels: Any) -> Any:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            # torch.compile cannot trace backward() while a loss with history outlives the graph.
            loss = loss.detach()
            optimizer.step()
            return loss, *parameters

        return step

    parameter_count = (features + 1) * hidden + (hidden + 1) * classes
    return Workload(
        f"mlp adam {features}-{hidden}-{classes} batch {batch}",
        build,
        lambda random: [normal(random, (batch, features)), random.integers(classes, size=batch)],
        flops=batch * hidden * (4 * features + 6 * classes) + 12 * parameter_count,
        # Adam reads and writes each parameter and its two moments.
        minimum_bytes=4 * (batch * features + 6 * parameter_count),
        # A model that memorises a few batches gets denormal gradients, and their cost would swamp the step.
        input_sets=128,
        needs_autograd=True,
        # Adam divides a gradient by its own size, which magnifies the rounding of those near zero.
        tolerance=2e-3,
    )


def workloads(device: str) -> list[Workload]:
    return [linear_regression(100, 13), mlp_adam(32, 784, 128, 10)]
