"""Training recurrent layers on lengths that change. A step trains once on a batch of each length."""

from typing import Any

import numpy as np

from benchmarks.workload import Step, Workload, normal

LENGTHS = (23, 57, 11, 80, 36, 64)


def training(kind: str, batch: int, features: int, hidden: int, layers: int, packed: bool) -> Workload:
    def build(torch: Any, device: str) -> Step:
        torch.manual_seed(0)
        model = getattr(torch.nn, kind)(features, hidden, layers).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def step(x: Any) -> Any:
            if packed:
                lengths = [len(x) - row * len(x) // (2 * batch) for row in range(batch)]
                x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths)
            optimizer.zero_grad()
            output = model(x)[0]
            loss = ((output.data if packed else output) - 0.2).square().mean()
            loss.backward()
            loss = loss.detach()
            optimizer.step()
            return loss

        return step

    gates, span = {"LSTM": 4, "GRU": 3}[kind], f"{min(LENGTHS)}-{max(LENGTHS)}"
    weights = gates * hidden * (features + (2 * layers - 1) * hidden)
    return Workload(
        f"{kind.lower()} {layers}x{hidden} batch {batch}{' packed' * packed} lengths {span}",
        build,
        lambda random: [normal(random, (length, batch, features)) for length in random.permutation(LENGTHS)],
        flops=int(6 * weights * batch * np.sum(LENGTHS) * (0.75 if packed else 1)),
        minimum_bytes=8 * weights * len(LENGTHS),
        drive=lambda step, realized: lambda *batches: tuple(realized(step(x)) for x in batches),
        needs_autograd=True,
        breaks_graph=True,
    )


def workloads(device: str) -> list[Workload]:
    return [
        training(kind, *shape)
        for kind in ("LSTM", "GRU")
        for shape in ((16, 32, 64, 1, False), (32, 128, 256, 2, False), (32, 64, 128, 1, True))
    ]
