"""Whole training steps. Each returns its loss, then the parameters and statistics that it updated."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from benchmarks.workload import Step, Workload, normal
from benchmarks.workloads.weights import seeded

# Enough batches that a model does not memorise them, which would make its gradients denormal.
BATCHES = 16
# Adam divides a gradient by its own size, which magnifies the rounding of those near zero.
ADAM_TOLERANCE = 2e-3


def training_step(torch: Any, model: Any, optimizer: Any, logits: Callable[[Any], Any]) -> Step:
    state = [*model.parameters(), *model.buffers()]

    def step(inputs: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        # torch.compile cannot trace backward() while a loss with history outlives the graph.
        loss = loss.detach()
        optimizer.step()
        return loss, *state

    return step


def cnn(batch: int, size: int, widths: tuple[int, ...], classes: int = 10) -> Workload:
    """A stage for each width: two 3x3 convolutions with batch norm, then pooling."""
    stages = list(zip((3, *widths), widths))

    def build(torch: Any, device: str) -> Step:
        nn = torch.nn
        layers = []
        for previous, width in stages:
            for inputs in (previous, width):
                convolution = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
                layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            layers.append(nn.MaxPool2d(2))
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
        model = seeded(torch, nn.Sequential(*layers, *head), device)
        return training_step(torch, model, torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9), model)

    weights = [9 * (previous + width) * width for previous, width in stages]
    return Workload(
        f"cnn batch norm batch {batch}",
        build,
        lambda random: [normal(random, (batch, 3, size, size)), random.integers(classes, size=batch)],
        flops=6 * batch * sum(count * (size >> stage) ** 2 for stage, count in enumerate(weights)),
        minimum_bytes=4 * (3 * batch * size * size + 4 * sum(weights)),
        input_sets=BATCHES,
        needs_autograd=True,
    )


def unet(batch: int, size: int, widths: tuple[int, ...], classes: int = 10) -> Workload:
    def build(torch: Any, device: str) -> Step:
        from benchmarks.models.unet import UNet

        model = seeded(torch, UNet(widths, classes), device)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        return training_step(torch, model, optimizer, lambda images: model(images).permute(0, 2, 3, 1))

    # By level, on the way down and on the way up.
    down = [9 * (previous + width) * width for previous, width in pairwise((3, *widths))]
    up = [9 * (wide + 2 * width) * width for width, wide in pairwise(widths)]
    return Workload(
        f"u-net group norm batch {batch}",
        build,
        lambda random: [
            normal(random, (batch, 3, size, size)),
            random.integers(classes, size=(batch, size, size)),
        ],
        flops=6
        * batch
        * sum(count * (size >> level) ** 2 for way in (down, up) for level, count in enumerate(way)),
        minimum_bytes=4 * (3 * batch * size * size + 4 * sum(down + up)),
        input_sets=BATCHES,
        needs_autograd=True,
        target=1.6,
    )


def gpt(batch: int, length: int, width: int, layers: int, vocabulary: int, dropout: float = 0.0) -> Workload:
    def build(torch: Any, device: str, wrap: Callable[[Any], Any] | None = None) -> Step:
        from examples.models.gpt import GPT, Config

        model = seeded(torch, GPT(Config(vocabulary, length, width, width // 64, layers, dropout)), device)
        torch.manual_seed(0)
        return training_step(
            torch, model, torch.optim.AdamW(model.parameters(), lr=3e-4), wrap(model) if wrap else model
        )

    weights = 12 * layers * width * width + vocabulary * width
    return Workload(
        f"gpt {layers} layers{' dropout' if dropout else ''} batch {batch}x{length}",
        build,
        lambda random: list(random.integers(vocabulary, size=(2, batch, length))),
        flops=6 * batch * length * (weights + layers * length * width),
        minimum_bytes=24 * weights,
        input_sets=BATCHES,
        needs_autograd=True,
        draws_random_numbers=dropout > 0,
        tolerance=ADAM_TOLERANCE,
    )


def lstm(batch: int, length: int, width: int, layers: int, vocabulary: int) -> Workload:
    def build(torch: Any, device: str) -> Step:
        nn = torch.nn
        embedding = nn.Embedding(vocabulary, width)
        recurrence = nn.LSTM(width, width, layers, batch_first=True)
        head = nn.Linear(width, vocabulary)
        model = seeded(torch, nn.ModuleList([embedding, recurrence, head]), device)
        optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
        return training_step(torch, model, optimizer, lambda tokens: head(recurrence(embedding(tokens))[0]))

    weights = 8 * layers * width * width + vocabulary * width
    return Workload(
        f"lstm {layers} layers batch {batch}x{length}",
        build,
        lambda random: list(random.integers(vocabulary, size=(2, batch, length))),
        flops=6 * batch * length * weights,
        minimum_bytes=24 * (weights + vocabulary * width),
        breaks_graph=True,
        input_sets=BATCHES,
        needs_autograd=True,
        tolerance=ADAM_TOLERANCE,
    )


GPT_STEP = gpt(batch=8, length=128, width=256, layers=4, vocabulary=512)


def workloads(device: str) -> list[Workload]:
    return [
        cnn(batch=32, size=32, widths=(32, 64, 128)),
        unet(batch=4, size=64, widths=(32, 64, 128)),
        replace(GPT_STEP, target=1.6),
        gpt(batch=8, length=128, width=256, layers=4, vocabulary=512, dropout=0.1),
        lstm(batch=32, length=35, width=256, layers=2, vocabulary=1000),
    ]
