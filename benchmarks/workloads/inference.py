"""Networks at their real sizes, with seeded weights.

The networks are imported inside `build`, where `braze` names the library that is being measured.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.workload import Array, Step, Workload, normal, token_by_token
from benchmarks.workloads import llama
from benchmarks.workloads.weights import for_inference

RESNET_FLOPS_PER_IMAGE = 3_628_000_000
RESNET_WEIGHTS = 11_689_512
# Those of the layers. The embedding tables are only looked up.
MINILM_WEIGHTS = 6 * 12 * 384 * 384
MINILM_VOCABULARY = 30522
GPT2_VOCABULARY = 50257
GPT2_WEIGHTS = 12 * 12 * 768 * 768 + GPT2_VOCABULARY * 768


def resnet(batch: int) -> Workload:
    def build(torch: Any, device: str) -> Step:
        from benchmarks.models.resnet import ResNet18

        model: Step = for_inference(torch, ResNet18, device)
        return model

    return Workload(
        f"resnet-18 batch {batch}",
        build,
        lambda random: [normal(random, (batch, 3, 224, 224))],
        flops=batch * RESNET_FLOPS_PER_IMAGE,
        minimum_bytes=4 * (RESNET_WEIGHTS + batch * 3 * 224 * 224),
        onnx_inputs={"images": {}},
    )


def convnext(batch: int, widths: Sequence[int], depths: Sequence[int]) -> Workload:
    def build(torch: Any, device: str) -> Step:
        from benchmarks.models.convnext import convnext

        model: Step = for_inference(torch, lambda: convnext(widths, depths), device)
        return model

    # Those of each stage's blocks.
    weights = [depth * width * (8 * width + 49) for width, depth in zip(widths, depths)]
    return Workload(
        f"convnext-tiny batch {batch}",
        build,
        lambda random: [normal(random, (batch, 3, 224, 224))],
        flops=2 * batch * sum(count * (56 >> stage) ** 2 for stage, count in enumerate(weights)),
        minimum_bytes=4 * (sum(weights) + batch * 3 * 224 * 224),
    )


def vit(batch: int, width: int, layers: int) -> Workload:
    def build(torch: Any, device: str) -> Step:
        from benchmarks.models.vit import ViT

        model: Step = for_inference(torch, lambda: ViT(224, 16, width, layers), device)
        return model

    tokens, weights = 14 * 14 + 1, 12 * layers * width * width + 3 * 16 * 16 * width
    return Workload(
        f"vit-small batch {batch}",
        build,
        lambda random: [normal(random, (batch, 3, 224, 224))],
        flops=2 * batch * tokens * (weights + 2 * layers * tokens * width),
        minimum_bytes=4 * (weights + batch * 3 * 224 * 224),
    )


def minilm(batch: int, lengths: Sequence[int]) -> Workload:
    """A step encodes a batch of each length, so that every library is timed on the same mix."""

    def build(torch: Any, device: str) -> Step:
        from benchmarks.models.bert import Config, SentenceEncoder

        model: Step = for_inference(torch, lambda: SentenceEncoder(Config()), device)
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
        onnx_inputs={"tokens": {1: "length"}, "mask": {1: "length"}},
        drive=drive,
    )


def gpt2(prompt: int, context: int) -> Workload:
    """A step is one token. At the end of the cache, generation starts again after the prompt."""

    def build(torch: Any, device: str) -> Step:
        from examples.models.gpt import GPT, Config

        model = for_inference(torch, lambda: GPT(Config()), device)
        caches = model.new_caches(context)
        tokens = np.random.default_rng(2).integers(GPT2_VOCABULARY, size=(1, prompt))
        with torch.no_grad():
            model(torch.tensor(tokens, device=device), caches).argmax().item()
        return lambda token, position: model(token, caches, position)

    return Workload(
        "gpt-2 token with cache",
        build,
        lambda random: [random.integers(GPT2_VOCABULARY, size=(1, 1))],
        flops=2 * GPT2_WEIGHTS,
        minimum_bytes=4 * GPT2_WEIGHTS,
        input_sets=context - prompt,
        drive=token_by_token(range(prompt, context)),
        unit="tokens",
    )


def workloads(device: str) -> list[Workload]:
    return [
        resnet(batch=1),
        resnet(batch=16),
        convnext(batch=1, widths=(96, 192, 384, 768), depths=(3, 3, 9, 3)),
        vit(batch=4, width=384, layers=12),
        minilm(batch=1, lengths=(19, 7, 61, 12, 33, 90, 26, 48)),
        minilm(batch=8, lengths=(23, 11, 40)),
        gpt2(prompt=32, context=232),
        *llama.workloads(device),
    ]
