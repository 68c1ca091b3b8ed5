"""Random convolutions with enough channels and pixels to reach the fast paths, which the fuzzer's do not."""

import math
import random

import numpy as np
import pytest
import torch

import braze
from tests.tiers import in_tier


def draw(seed):
    """Return a function of a library and of extra columns, which gives a result and its gradients."""
    choose = random.Random(seed).choice
    rank, transposed = choose([1, 2, 2, 2, 2, 2, 3]), choose([False] * 4 + [True])
    groups, each, filters = choose(
        [(choose([8, 19, 32]), 1, 1)] * 4
        + [(1, choose([3, 16, 37]), choose([5, 32, 70]))] * 3
        + [(choose([2, 9]), choose([1, 4]), choose([2, 8]))]
    )
    window = [choose([1, 2, 3, 3, 4, 5, 7][: 4 if rank == 3 else None]) for _ in range(rank)]
    stride, dilation = ([choose([1, 1, 1, 2, 3]) for _ in window] for _ in range(2))
    padding = [choose([0, 0, size // 2, size // 2, size]) for size in window]
    padding = [own // 2 for own in padding] if transposed else padding
    sizes = [
        (size - 1) * gap + choose([3, 6] if rank == 3 else [3, 14, 23]) for size, gap in zip(window, dilation)
    ]
    batch, last, source = (
        choose([1, 2, 3]),
        choose([False, False, True]),
        choose(["input", "input", "computed"]),
    )
    # The program's own padding, which may trim, may reach the channels, and need not be zeros.
    widths = choose([[], [], [choose([-1, 0, 1, 3]) for _ in range(2 * rank)], [1] * (2 * rank + 2)])
    fill, given_gradient = choose([0.0, 0.0, 1.5]), choose([False, True])
    channels = groups * each - 2 * (len(widths) > 2 * rank)
    weight = (groups * each, filters) if transposed else (groups * filters, each)

    def run(lib, dtype, columns):
        numbers = np.random.default_rng(seed)

        def made(*shape):
            return lib.tensor(numbers.standard_normal(shape, np.float32), dtype=dtype, requires_grad=True)

        shape = (*sizes[:-1], sizes[-1] + columns)
        leaves = [made(batch, *shape, channels) if last else made(batch, channels, *shape)]
        leaves += [made(*weight, *window), made(groups * filters)]
        x = leaves[0].movedim(-1, 1) if last else leaves[0]
        x = lib.nn.functional.pad(x.tanh() if source == "computed" else x, widths, value=fill)
        convolve = getattr(lib.nn.functional, f"conv{'_transpose' * transposed}{rank}d")
        y = convolve(x, *leaves[1:], stride=stride, padding=padding, dilation=dilation, groups=groups)
        results = [y, *lib.autograd.grad(y, leaves, made(*y.shape) if given_gradient else y / math.pi)]
        if lib is braze:
            braze.realize(*results)
        return [result.detach().numpy() for result in results]

    return run


@pytest.mark.filterwarnings("ignore:this line has compiled")
@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(24, 600))]
)
def test_results_and_gradients_on_two_widths(seed):
    run = draw(seed)
    with in_tier("calls" if seed % 4 == 0 else "fused"):
        for columns in (0, 5):
            for got, wanted in zip(run(braze, braze.float32, columns), run(torch, torch.float64, columns)):
                np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(initial=0))
