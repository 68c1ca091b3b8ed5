"""Workloads that measure the machine rather than a library."""

from dataclasses import replace

from benchmarks.workload import Workload, kernel
from benchmarks.workloads.matmul import product

# 128 MiB each way, several times a typical last-level cache.
COPIED_VALUES = 1 << 25

# It negates, because a lazy library need not move a byte for a plain copy. It writes to an existing
# tensor, because page faults on a fresh one would cost more than the copy.
COPY = kernel(
    "probe copy",
    [(COPIED_VALUES,), (COPIED_VALUES,)],
    lambda torch, source, destination: torch.neg(source, out=destination),
    lambda jax, source, destination: -source,
    flops=0,
    minimum_bytes=8 * COPIED_VALUES,
    input_sets=1,
)

LARGE_MATMULS = [
    replace(product(f"probe {dtype}", 8192, 4096, 8192, dtype=dtype), input_sets=1)
    for dtype in ("float32", "bfloat16")
]


def workloads(device: str) -> list[Workload]:
    return [COPY, *LARGE_MATMULS]
