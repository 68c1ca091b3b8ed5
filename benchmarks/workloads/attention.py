"""Attention. Names give batch x heads x length x head width. Only unmasked scores count as FLOPs."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.workload import Array, Shape, Step, Workload, kernel, sizes, with_backward

Mask = Callable[[np.random.Generator, int, int], Array]

# The shortest sequence of a padded batch, as a share of the longest.
SHORTEST = 0.5


def padding_mask(random: np.random.Generator, batch: int, length: int) -> Array:
    lengths = random.integers(int(SHORTEST * length), length, size=(batch, 1, 1, 1), endpoint=True)
    return np.arange(length) < lengths


def additive_causal_mask(random: np.random.Generator, batch: int, length: int) -> Array:
    return np.triu(np.full((length, length), -np.inf, dtype=np.float32), 1)


def built_in(causal: bool) -> tuple[Step, Step]:
    def torch_form(torch: Any, queries: Any, keys: Any, values: Any, mask: Any = None) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)

    def jax_form(jax: Any, queries: Any, keys: Any, values: Any, mask: Any = None) -> Any:
        # JAX wants the length before the heads.
        operands = (operand.swapaxes(1, 2) for operand in (queries, keys, values))
        return jax.nn.dot_product_attention(*operands, mask=mask, is_causal=causal).swapaxes(1, 2)

    return torch_form, jax_form


def by_hand() -> tuple[Step, Step]:
    def attend(softmax: Step, queries: Any, keys: Any, values: Any, mask: Any = None) -> Any:
        scores = queries @ keys.mT * queries.shape[-1] ** -0.5
        return softmax(scores if mask is None else scores + mask, -1) @ values

    return (
        lambda torch, *inputs: attend(torch.softmax, *inputs),
        lambda jax, *inputs: attend(jax.nn.softmax, *inputs),
    )


def attention(
    name: str, shape: Shape, forms: tuple[Step, Step], *, mask: Mask | None = None, unmasked: float = 1.0
) -> list[Workload]:
    """The forward pass, then both passes. `unmasked` is the share of the scores that matter."""
    batch, _, length, _ = shape
    forward = kernel(
        f"{name} {sizes(*shape)}",
        [shape] * 3,
        *forms,
        flops=int(4 * math.prod(shape) * length * unmasked),
        minimum_bytes=16 * math.prod(shape),
    )
    if mask:
        draw = forward.draw_inputs
        forward = replace(forward, draw_inputs=lambda random: [*draw(random), mask(random, batch, length)])
    return [forward, with_backward(forward, shape, differentiable_inputs=3)]


def in_bfloat16(workload: Workload) -> Workload:
    return replace(workload, dtype="bfloat16", minimum_bytes=workload.minimum_bytes // 2, tolerance=2e-2)


def workloads(device: str) -> list[Workload]:
    long = attention("causal bfloat16", (4, 16, 4096, 64), built_in(causal=True), unmasked=0.5)
    return [
        *map(in_bfloat16, long if device == "cuda" else []),
        *attention("causal", (4, 8, 512, 64), built_in(causal=True), unmasked=0.5),
        *attention("causal ragged", (1, 6, 1001, 40), built_in(causal=True), unmasked=0.5),
        *attention("full", (4, 12, 197, 64), built_in(causal=False)),
        *attention(
            "masked", (8, 12, 128, 32), built_in(causal=False), mask=padding_mask, unmasked=(1 + SHORTEST) / 2
        ),
        *attention("by hand", (4, 8, 256, 64), by_hand(), mask=additive_causal_mask, unmasked=0.5),
    ]
