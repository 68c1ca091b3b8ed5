"""Batches of Fourier transforms, and a layer that works on spectra."""

from math import log2, prod
from typing import Any

from benchmarks.workload import Shape, Step, Workload, normal, sizes


def transform(name: str, shape: Shape) -> Workload:
    """Complex inputs and results are pairs of floats here, seen through views."""
    real, length = name.startswith("r"), prod(shape[-2:] if name.endswith("2") else shape[-1:])

    def build(torch: Any, device: str) -> Step:
        def step(x: Any) -> Any:
            result = getattr(torch.fft, name)(x if real else torch.view_as_complex(x))
            return torch.view_as_real(result) if result.is_complex() else result

        return step

    return Workload(
        f"{name} {sizes(*shape)}",
        build,
        lambda random: [normal(random, shape if real else (*shape, 2))],
        flops=int((2.5 if real else 5) * prod(shape) * log2(length)),
        minimum_bytes=(8 if real else 16) * prod(shape),
    )


def spectral_layer(batch: int, channels: int, grid: Shape, modes: int) -> Workload:
    """A Fourier neural operator's layer: mix the channels of the lowest modes, and go back."""
    places, kept = "xy"[: len(grid)], (..., *[slice(modes)] * len(grid))

    def build(torch: Any, device: str) -> Step:
        torch.manual_seed(0)
        shape, dims = (channels, channels, *[modes] * len(grid)), tuple(range(-len(grid), 0))
        weight = (torch.randn(shape, dtype=torch.complex64) / channels).to(device).requires_grad_()

        def step(x: Any) -> Any:
            spectrum = torch.fft.rfftn(x, dim=dims)
            mixed = torch.zeros_like(spectrum)
            mixed[kept] = torch.einsum(f"bi{places},io{places}->bo{places}", spectrum[kept], weight)
            result = torch.nn.functional.gelu(torch.fft.irfftn(mixed, grid, dims) + x)
            by_input, by_weight = torch.autograd.grad(result.square().mean(), (x, weight))
            return result.detach(), by_input, torch.view_as_real(by_weight)

        return step

    return Workload(
        f"spectral layer {sizes(batch, channels, *grid)} and backward",
        build,
        lambda random: [normal(random, (batch, channels, *grid))],
        flops=int(10 * batch * channels * prod(grid) * log2(prod(grid))),
        minimum_bytes=12 * batch * channels * prod(grid),
        differentiable_inputs=1,
        needs_autograd=True,
    )


def powers_of_two(device: str) -> list[Workload]:
    cases = {
        "fft": [(8192, 64), (512, 1024), (64, 4096), (8, 65536)],
        "rfft": [(2048, 512)],
        "fft2": [(32, 128, 128)],
    }
    return [
        transform(name, shape)
        for name, shapes in (cases | {"irfft": [(512, 1025)]}).items()
        for shape in shapes
    ]


def other_lengths(device: str) -> list[Workload]:
    cases = {
        "fft": [(512, 1000), (256, 1009), (16, 10007), (1024, 221)],
        "rfft": [(3000, 400), (8, 44100), (512, 375)],
    }
    return [transform(name, shape) for name, shapes in cases.items() for shape in shapes]


def layers(device: str) -> list[Workload]:
    return [spectral_layer(16, 32, (64, 64), 12), spectral_layer(32, 64, (1024,), 16)]
