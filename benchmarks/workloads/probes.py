"""Workloads outside the timed groups: those that measure the machine, and those that measure memory."""

from dataclasses import replace

import numpy as np

from benchmarks.workload import Workload
from benchmarks.workloads.attention import attention, built_in, by_hand
from benchmarks.workloads.matmul import product

# 128 MiB each way, several times a typical last-level cache.
COPIED_VALUES = 1 << 25

# It negates, because a lazy library need not move a byte for a plain copy. It writes to an existing
# tensor, because page faults on a fresh one would cost more than the copy.
COPY = Workload(
    "probe copy",
    lambda torch, device: lambda source, destination: torch.neg(source, out=destination),
    lambda random: [np.ones(COPIED_VALUES, dtype=np.float32)] * 2,
    jax_form=lambda jax, source, destination: -source,
    flops=0,
    minimum_bytes=8 * COPIED_VALUES,
    input_sets=1,
)

LARGE_MATMULS = [
    replace(product(f"probe {dtype}", 8192, 4096, 8192, dtype=dtype), input_sets=1)
    for dtype in ("float32", "bfloat16")
]

ATTENTION_LENGTHS = (512, 5120)
# Forward and backward at each length. The hand-written form has no mask, which would itself be quadratic.
LONG_ATTENTION = {
    name: [attention(f"probe {name}", (1, 4, length, 64), forms)[1] for length in ATTENTION_LENGTHS]
    for name, forms in (("causal", built_in(causal=True)), ("hand-written", by_hand()))
}


def workloads(device: str) -> list[Workload]:
    return [COPY, *LARGE_MATMULS, *(workload for pair in LONG_ATTENTION.values() for workload in pair)]
