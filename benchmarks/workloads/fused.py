"""Elementwise chains and reductions, which gain most from fusion. A transcendental counts as one FLOP."""

from typing import Any

from benchmarks.workload import Shape, Step, Workload, kernel, sizes

SHAPES = ((1024, 1024), (1531, 2777), (4096, 4096))
# Several times a GPU's cache, and long enough to hide a launch.
GPU_SHAPE = (8192, 8192)


def gelu_chain(library: Any, x: Any) -> Any:
    return 0.5 * x * (1 + library.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def layer_norm(torch: Any, x: Any, weight: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias)


def jax_layer_norm(jax: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def layer_norm_with_gradients(torch: Any, x: Any, weight: Any, bias: Any, upstream: Any) -> Any:
    output = layer_norm(torch, x, weight, bias)
    gradients = torch.autograd.grad(output, (x, weight, bias), upstream)
    return output.detach(), *gradients


def jax_layer_norm_with_gradients(jax: Any, x: Any, weight: Any, bias: Any, upstream: Any) -> Any:
    output, pullback = jax.vjp(lambda *inputs: jax_layer_norm(jax, *inputs), x, weight, bias)
    return output, *pullback(upstream)


def pairwise_distance(library: Any, left: Any, right: Any) -> Any:
    return library.abs(left[:, None] - right[None, :]).sum(1)


def reductions(shape: Shape, axis: int) -> list[Workload]:
    count = shape[0] * shape[1]

    def reduction(name: str, torch_form: Step, jax_form: Step, flops: int) -> Workload:
        name = f"{name} axis {axis} {sizes(*shape)}"
        moved = 4 * (count + shape[1 - axis])
        return kernel(name, [shape], torch_form, jax_form, flops=flops, minimum_bytes=moved)

    return [
        reduction("sum", lambda torch, x: x.sum(axis), lambda jax, x: x.sum(axis), count),
        reduction("variance", lambda torch, x: x.var(axis), lambda jax, x: x.var(axis, ddof=1), 4 * count),
    ]


def at_size(rows: int, columns: int) -> list[Workload]:
    matrix, row, count, size = (rows, columns), (columns,), rows * columns, sizes(rows, columns)
    return [
        kernel(
            f"gelu chain {size}",
            [matrix],
            gelu_chain,
            lambda jax, x: gelu_chain(jax.numpy, x),
            flops=9 * count,
            minimum_bytes=8 * count,
        ),
        kernel(
            f"softmax {size}",
            [matrix],
            lambda torch, x: torch.softmax(x, -1),
            lambda jax, x: jax.nn.softmax(x, -1),
            flops=5 * count,
            minimum_bytes=8 * count,
        ),
        kernel(
            f"layer norm {size}",
            [matrix, row, row],
            layer_norm,
            jax_layer_norm,
            flops=7 * count,
            minimum_bytes=8 * (count + columns),
        ),
        kernel(
            f"layer norm and backward {size}",
            [matrix, row, row, matrix],
            layer_norm_with_gradients,
            jax_layer_norm_with_gradients,
            flops=18 * count,
            minimum_bytes=16 * (count + columns),
            differentiable_inputs=3,
            needs_autograd=True,
        ),
        *reductions(matrix, axis=0),
        *reductions(matrix, axis=1),
        kernel(
            f"broadcast reduce {size}",
            [(rows,), row],
            pairwise_distance,
            lambda jax, left, right: pairwise_distance(jax.numpy, left, right),
            flops=3 * count,
            minimum_bytes=4 * (2 * rows + columns),
        ),
    ]


def workloads(device: str) -> list[Workload]:
    shapes = [*SHAPES, GPU_SHAPE] if device == "cuda" else SHAPES
    return [workload for shape in shapes for workload in at_size(*shape)]
