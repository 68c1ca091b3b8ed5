"""Sorting, selecting and drawing, on large inputs."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from benchmarks.workload import Shape, Step, Workload, normal, sizes


def _workload(name: str, shapes: Sequence[Shape], form: Step, **options: Any) -> Workload:
    return Workload(
        f"{name} {sizes(*shapes[0])}",
        lambda torch, device: partial(form, torch),
        lambda random: [normal(random, shape) for shape in shapes],
        flops=0,
        minimum_bytes=4 * sum(map(prod, shapes)),
        **options,
    )


def _drawing(name: str, shape: Shape, form: Step) -> Workload:
    def seeded(torch: Any, x: Any) -> Any:
        torch.default_generator.manual_seed(0)
        return form(torch, x)

    return _workload(name, [shape], seeded, draws_random_numbers=True)


def _well_conditioned(torch: Any, x: Any) -> Any:
    return x + 8 * torch.eye(x.shape[-1], device=x.device)


def workloads(device: str) -> list[Workload]:
    million = (1_000_000,)
    return [
        _workload("sort", [million], lambda torch, x: x.sort().values),
        _workload("sort rows", [(2000, 500)], lambda torch, x: x.sort(descending=True).values),
        _workload("top 50", [(64, 50_000)], lambda torch, x: x.topk(50).values),
        _workload("top 8", [(4000, 1000)], lambda torch, x: x.topk(8).values),
        _workload("median", [million], lambda torch, x: x.median()),
        _workload("median of rows", [(1000, 1001)], lambda torch, x: x.median(1).values),
        _workload("unique", [million], lambda torch, x: (x * 1000).long().unique(return_counts=True)),
        _workload("nonzero", [(2000, 1000)], lambda torch, x: (x > 0.5).nonzero()),
        _workload("boolean index", [(2_000_000,)], lambda torch, x: x[x > 0]),
        _workload("inverse", [(20_000, 4, 4)], lambda torch, x: _well_conditioned(torch, x).inverse()),
        _workload(
            "solve",
            [(5000, 8, 8), (5000, 8, 1)],
            lambda torch, a, b: torch.linalg.solve(_well_conditioned(torch, a), b),
        ),
        _drawing("randperm", million, lambda torch, x: torch.randperm(len(x), device=x.device)),
        _drawing("randn", (2000, 1000), lambda torch, x: torch.randn_like(x)),
        _drawing("randint", million, lambda torch, x: torch.randint(1000, x.shape, device=x.device)),
        _drawing("bernoulli", million, lambda torch, x: torch.bernoulli(x.sigmoid().round() / 2 + 0.25)),
        _drawing("poisson", (200_000,), lambda torch, x: torch.poisson((x.abs() * 4).round())),
        _drawing("multinomial", (32, 50_000), lambda torch, x: torch.multinomial(x.abs(), 1)),
    ]
