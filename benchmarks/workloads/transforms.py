"""Gradients of each sample, and Jacobians."""

from collections.abc import Callable
from typing import Any

from benchmarks.workload import Shape, Step, Workload, normal, sizes


def _mlp(nn: Any, *widths: int) -> Any:
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def _cnn(nn: Any) -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.AvgPool2d(4), nn.Flatten(),
        nn.Linear(32 * 6 * 6, 64), nn.Tanh(), nn.Linear(64, 10),
    )  # fmt: skip


def _encoder(nn: Any) -> Any:
    block = nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True)
    return nn.Sequential(block, nn.Flatten(), nn.Linear(32 * 64, 10))


def per_sample(name: str, make: Callable[[Any], Any], shape: Shape) -> Workload:
    def build(torch: Any, device: str) -> Step:
        torch.manual_seed(0)
        model, func = make(torch.nn).to(device), torch.func
        weights = {name: weight.detach() for name, weight in model.named_parameters()}

        def loss(weights: Any, x: Any, label: Any) -> Any:
            return torch.nn.functional.cross_entropy(
                func.functional_call(model, weights, x[None]), label[None]
            )

        return lambda x, labels: tuple(func.vmap(func.grad(loss), (None, 0, 0))(weights, x, labels).values())

    return Workload(
        f"per-sample gradients {name} batch {shape[0]}",
        build,
        lambda random: [normal(random, shape), random.integers(10, size=shape[0])],
        flops=0,
        minimum_bytes=0,
    )


def jacobian(transform: str, widths: Shape, batch: int | None = None) -> Workload:
    def build(torch: Any, device: str) -> Step:
        torch.manual_seed(0)
        function: Step = getattr(torch.func, transform)(_mlp(torch.nn, *widths).to(device))
        return function if batch is None else torch.func.vmap(function)  # type: ignore[no-any-return]

    return Workload(
        f"{transform} mlp {sizes(*widths)}{f' batch {batch}' * bool(batch)}",
        build,
        lambda random: [normal(random, widths[:1] if batch is None else (batch, widths[0]))],
        flops=0,
        minimum_bytes=0,
    )


def workloads(device: str) -> list[Workload]:
    return [
        per_sample("mlp", lambda nn: _mlp(nn, 256, 256, 128, 10), (64, 256)),
        per_sample("cnn", _cnn, (32, 1, 28, 28)),
        per_sample("encoder", _encoder, (32, 32, 64)),
        jacobian("jacrev", (256, 512, 512, 128)),
        jacobian("jacfwd", (128, 512, 512, 256)),
        jacobian("jacrev", (32, 128, 128, 32), 128),
        jacobian("hessian", (4, 64, 64, 1), 1024),
    ]
