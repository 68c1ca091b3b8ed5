"""Matrix products. Names give the sizes as rows x inner x columns, after the batch if there is one."""

import math
from typing import Any

from benchmarks.workload import Shape, Step, Workload, kernel, normal, sizes
from benchmarks.workloads.weights import seeded

BFLOAT16_TOLERANCE = 1e-2


def product(
    name: str,
    rows: int,
    inner: int,
    columns: int,
    *,
    batch: Shape = (),
    transpose_left: bool = False,
    transpose_right: bool = False,
    dtype: str = "float32",
) -> Workload:
    def multiply(library: Any, left: Any, right: Any) -> Any:
        return (left.T if transpose_left else left) @ (right.T if transpose_right else right)

    left = (inner, rows) if transpose_left else (rows, inner)
    right = (columns, inner) if transpose_right else (inner, columns)
    width, tolerance = {"float32": (4, 1e-4), "bfloat16": (2, BFLOAT16_TOLERANCE)}[dtype]
    return kernel(
        f"{name} {sizes(*batch, rows, inner, columns)}",
        [batch + left, batch + right],
        multiply,
        multiply,
        flops=2 * math.prod(batch) * rows * inner * columns,
        minimum_bytes=width * math.prod(batch) * (rows * inner + inner * columns + rows * columns),
        numpy_form=multiply if dtype == "float32" else None,
        dtype=dtype,
        tolerance=tolerance,
        target=1.0 if dtype == "bfloat16" else None,
    )


def linear_gelu(rows: int, inner: int, columns: int) -> Workload:
    return kernel(
        f"linear gelu {sizes(rows, inner, columns)}",
        [(rows, inner), (columns, inner), (columns,)],
        lambda torch, x, weight, bias: torch.nn.functional.gelu(torch.nn.functional.linear(x, weight, bias)),
        lambda jax, x, weight, bias: jax.nn.gelu(x @ weight.T + bias, approximate=False),
        flops=2 * rows * inner * columns,
        minimum_bytes=4 * (rows * inner + inner * columns + columns + rows * columns),
    )


def bfloat16_layer(rows: int, inner: int, columns: int) -> Workload:
    """Its weight is a parameter, which a library may lay out once."""

    def build(torch: Any, device: str) -> Step:
        layer: Step = seeded(torch, torch.nn.Linear(inner, columns), device).bfloat16()
        return layer

    return Workload(
        f"bfloat16 linear layer {sizes(rows, inner, columns)}",
        build,
        lambda random: [normal(random, (rows, inner))],
        flops=2 * rows * inner * columns,
        minimum_bytes=2 * (rows * inner + inner * columns + columns + rows * columns),
        dtype="bfloat16",
        tolerance=BFLOAT16_TOLERANCE,
        target=1.0,
    )


def workloads(device: str) -> list[Workload]:
    on_gpu = [product("bfloat16", 4096, 4096, 4096, dtype="bfloat16")]
    on_cpu = [
        product("bfloat16 square", 1024, 1024, 1024, dtype="bfloat16"),
        product("bfloat16 ragged", 1001, 777, 1235, dtype="bfloat16"),
        bfloat16_layer(300, 576, 1536),
    ]
    return [
        *(product("square", size, size, size) for size in (64, 128, 256, 512, 1024, 2048)),
        product("ragged", 97, 131, 75),
        product("ragged", 1001, 777, 1235),
        product("left transposed", 1024, 1024, 1024, transpose_left=True),
        product("left transposed", 333, 517, 451, transpose_left=True),
        product("right transposed", 1024, 1024, 1024, transpose_right=True),
        product("right transposed", 333, 517, 451, transpose_right=True),
        product("batched", 128, 64, 128, batch=(64,)),
        product("batched", 197, 72, 197, batch=(12,)),
        linear_gelu(128, 512, 2048),
        linear_gelu(197, 770, 3001),
        product("one row", 1, 4096, 4096),
        product("one row right transposed", 1, 4096, 4096, transpose_right=True),
        *(on_gpu if device == "cuda" else on_cpu),
    ]
