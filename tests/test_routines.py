"""Sorting, selecting and small factorizations, at sizes on both sides of each change of method."""

import numpy as np
import pytest
import torch

import braze
from braze.runtime import settings
from tests.oracle import Input, assert_same, compare, uniform

LENGTHS = [1, 2, 17, 192, 193, 3000, 70_000]


def keys(rows, length, dtype):
    """Many ties, and for floats both zeros, the infinities and NaN."""
    random = np.random.default_rng(length)
    values = random.integers(0 if dtype in ("uint8", "bool") else -100, 100, (rows, length))
    if "float" in dtype:
        special = random.choice([np.nan, np.inf, -np.inf, -0.0, 1e-3], values.shape)
        values = np.where(random.random(values.shape) < 0.05, special, values / 7)
    return Input(values % 2 if dtype == "bool" else values * (1 << 50 if dtype == "int64" else 1), dtype)


def on_both(function, x):
    before = settings.counters.host_calls
    assert_same(function(x.on(braze)), function(x.on(torch)), 1e-30)
    assert settings.counters.host_calls == before or settings.backend != "llvm"


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64", "uint8", "bool"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_are_stable(dtype, descending):
    for length in LENGTHS:
        on_both(lambda x: x.sort(stable=True, descending=descending), keys(2, length, dtype))
    on_both(lambda x: x.sort(dim=0, stable=True, descending=descending), keys(300, 5, dtype))


@pytest.mark.parametrize("count", [0, 2, 32, 33, 128, 129, 700, 2999])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k(count, largest):
    for length in LENGTHS[-2:]:
        x = keys(2, length, "float32")
        on_both(lambda x: x.topk(count, largest=largest).values, x)
        # PyTorch leaves the order of ties open; here they keep the row's.
        wanted = x.on(torch).sort(stable=True, descending=largest).indices[:, :count]
        assert_same(x.on(braze).topk(count, largest=largest).indices, wanted)


@pytest.mark.parametrize("length", LENGTHS)
def test_selections(length):
    floats, integers = keys(3, length, "float32"), keys(3, length, "int32")
    on_both(lambda x: [x.nanmedian(1).values, x.median(), x.kthvalue(length // 3 + 1).values], floats)
    on_both(lambda x: x.unique(return_inverse=True, return_counts=True), integers)
    on_both(lambda x: [x.nonzero(), x[x > 50], x.unique_consecutive()], integers)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "solve", "cholesky"])
def test_batches_of_small_matrices(name, size):
    def function(t, x):
        matrices = x @ x.mT + t.eye(size, dtype=x.dtype) if name == "cholesky" else x
        return getattr(t.linalg, name)(matrices, *[x[..., :1] + 1] * (name == "solve"))

    before = settings.counters.host_calls
    compare(function, uniform(37, size, size, dtype="float64"), tolerance=1e-7)
    assert settings.counters.host_calls == before or settings.backend != "llvm"


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((2, 32, 9, 21), (7, 7), {"padding": 3}),
        ((1, 19, 12, 11), (3, 5), {"stride": 2, "padding": (0, 2)}),
        ((3, 8, 7, 30), (2, 9), {"stride": (1, 2), "dilation": (3, 2)}),
        ((2, 9, 37, 26), (4, 5), {"stride": (2, 1), "dilation": (3, 2), "padding": (1, 0)}),
    ],
)
def test_wide_depthwise_convolutions(shape, window, options, tier):
    def run(lib, columns):
        lib.manual_seed(0)
        x = lib.randn(*shape[:3], columns, requires_grad=True)
        weight = lib.randn(shape[1], 1, *window, requires_grad=True)
        y = lib.nn.functional.conv2d(x, weight, groups=shape[1], **options)
        return [own.detach().numpy() for own in (y, *lib.autograd.grad(y.sin().sum(), (x, weight)))]

    for columns in (shape[3], shape[3] + 5):
        for got, wanted in zip(run(braze, columns), run(torch, columns)):
            np.testing.assert_allclose(got, wanted, atol=2e-5 * np.abs(wanted).max())


def test_a_dump_lists_the_code_of_a_routine():
    image, weight = braze.rand(1, 8, 20, 20).realize(), braze.rand(8, 1, 3, 3).realize()
    result = braze.nn.functional.conv2d(image, weight, padding=1, groups=8)
    assert braze.debug.dump(result, stage="kernels").startswith(
        "routine 0: out0 = depthwise_planes(in0, in1)"
    )
    assert "llvm.fm" in braze.debug.dump(result, stage="source")
