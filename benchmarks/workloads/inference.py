"""The examples' networks at their real sizes, with seeded weights.

The networks are imported inside `build`, where `braze` names the library that is being measured.
"""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.workload import Array, Step, Workload, normal
from benchmarks.workloads.weights import seeded

RESNET_FLOPS_PER_IMAGE = 3_628_000_000
RESNET_WEIGHTS = 11_689_512
# Those of the layers. The embedding tables are only looked up.
MINILM_WEIGHTS = 6 * 12 * 384 * 384
MINILM_VOCABULARY = 30522
GPT2_VOCABULARY = 50257
GPT2_WEIGHTS = 12 * 12 * 768 * 768 + GPT2_VOCABULARY * 768


def resnet(batch: int) -> Workload:
    def build(torch: Any, device: str) -> Step:
        from examples.models.resnet import ResNet18

        model: Step = seeded(torch, ResNet18(), device).eval()
        return model

    return Workload(
        f"resnet-18 batch {batch}",
        build,
        lambda random: [normal(random, (batch, 3, 224, 224))],
        flops=batch * RESNET_FLOPS_PER_IMAGE,
        minimum_bytes=4 * (RESNET_WEIGHTS + batch * 3 * 224 * 224),
    )


def minilm(batch: int, lengths: Sequence[int]) -> Workload:
    """A step encodes a batch of each length, so that every library is timed on the same mix."""

    def build(torch: Any, device: str) -> Step:
        from examples.models.bert import Config, SentenceEncoder

        model: Step = seeded(torch, SentenceEncoder(Config()), device).eval()
        return model

    def draw_inputs(random: np.random.Generator) -> list[Array]:
        inputs = []
        for longest in lengths:
            ends = np.array([longest, *random.integers(longest // 2, longest, size=batch - 1)])
            inputs.append(random.integers(MINILM_VOCABULARY, size=(batch, longest)))
            inputs.append(np.arange(longest) < ends[:, None])
        return inputs

    def drive(encode: Step, realize: Step) -> Step:
        # One batch at a time, as a server would: braze must not see them all as one graph.
        return lambda *inputs: tuple(realize(encode(*pair)) for pair in zip(inputs[::2], inputs[1::2]))

    return Workload(
        f"minilm batch {batch} lengths {min(lengths)}-{max(lengths)}",
        build,
        draw_inputs,
        flops=2 * batch * sum(lengths) * MINILM_WEIGHTS,
        minimum_bytes=4 * len(lengths) * MINILM_WEIGHTS,
        drive=drive,
    )


def gpt2(prompt: int, context: int) -> Workload:
    """A step is one token. At the end of the cache, generation starts again after the prompt."""

    def build(torch: Any, device: str) -> Step:
        from examples.models.gpt import GPT, Config

        model = seeded(torch, GPT(Config()), device).eval()
        caches = model.new_caches(context)
        tokens = np.random.default_rng(2).integers(GPT2_VOCABULARY, size=(1, prompt))
        with torch.no_grad():
            model(torch.tensor(tokens, device=device), caches).argmax().item()
        return lambda token, position: model(token, caches, position)

    def drive(decode: Step, realize: Step) -> Step:
        positions = cycle(range(prompt, context))

        def step(token: Any) -> Any:
            logits = decode(token, next(positions))
            # Read but not fed back, since a near tie would set the libraries on different texts.
            logits.argmax().item()
            return logits

        return step

    return Workload(
        "gpt-2 token with cache",
        build,
        lambda random: [random.integers(GPT2_VOCABULARY, size=(1, 1))],
        flops=2 * GPT2_WEIGHTS,
        minimum_bytes=4 * GPT2_WEIGHTS,
        input_sets=context - prompt,
        drive=drive,
        unit="tokens",
    )


def workloads(device: str) -> list[Workload]:
    return [
        resnet(batch=1),
        resnet(batch=16),
        minilm(batch=1, lengths=(19, 7, 61, 12, 33, 90, 26, 48)),
        minilm(batch=8, lengths=(23, 11, 40)),
        gpt2(prompt=32, context=232),
    ]
