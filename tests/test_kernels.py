"""Generated kernels against PyTorch, at sizes that reach each loop shape, block edge and thread split."""

import os

import numpy as np
import pytest
import torch

import braze
from braze.runtime import realize

DEVICE = os.environ.get("BRAZE_TEST_DEVICE", "cpu")


def run_both(function, *shapes, dtype="float32"):
    """Return braze's results in `dtype`, and PyTorch's in float64 from the same rounded inputs."""
    random = np.random.default_rng(len(shapes))
    inputs = [
        torch.tensor(random.standard_normal(shape)).to(getattr(torch, dtype)).double() for shape in shapes
    ]
    ours = [braze.tensor(x.numpy(), device=DEVICE).to(getattr(braze, dtype)).realize() for x in inputs]
    got, want = function(braze, *ours), function(torch, *inputs)
    got, want = (x if isinstance(x, tuple) else (x,) for x in (got, want))
    braze.realize(*got)
    return [(a.double().cpu().numpy(), b.double().numpy()) for a, b in zip(got, want, strict=True)]


def check(function, *shapes, dtype="float32"):
    precision = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}[dtype]
    for got, want in run_both(function, *shapes, dtype=dtype):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=precision, atol=precision * np.abs(want).mean())


PRODUCTS = [(2, 2, 2), (5, 17, 3), (64, 64, 64), (7, 300, 130), (97, 131, 75), (33, 1100, 200),
            (1100, 40, 70), (4, 700, 1024), (130, 20, 1500), (1, 333, 257), (257, 333, 1),
            (250, 2100, 18)]  # fmt: skip


@pytest.mark.parametrize("sizes", PRODUCTS, ids=str)
@pytest.mark.parametrize("turned", ["", "a", "b", "ab"])
def test_matmul(sizes, turned):
    m, k, n = sizes

    def product(lib, a, b, bias):
        return ((a.T if "a" in turned else a) @ (b.T if "b" in turned else b) + bias).relu()

    check(product, (k, m) if "a" in turned else (m, k), (n, k) if "b" in turned else (k, n), (n,))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
@pytest.mark.parametrize("sizes", [(37, 50, 91), (8, 600, 300), (1, 100, 70)], ids=str)
def test_matmul_dtypes(sizes, dtype):
    m, k, n = sizes
    check(lambda lib, a, b, c: (a @ b, a @ c.T, b.T @ a.T), (m, k), (k, n), (n, k), dtype=dtype)


VIEWED_PRODUCTS = {
    "batched": (lambda lib, a, b: a @ b, (3, 2, 19, 33), (3, 2, 33, 21)),
    "broadcast batch": (lambda lib, a, b: a @ b, (3, 1, 19, 33), (4, 33, 21)),
    "heads": (lambda lib, q, k: q.view(2, 9, 4, 8).transpose(1, 2) @ k.view(2, 9, 4, 8).permute(0, 2, 3, 1),
              (2, 9, 32), (2, 9, 32)),
    "joined heads": (lambda lib, x, w: x.transpose(1, 2).reshape(2, 9, 32) @ w, (2, 4, 9, 8), (32, 20)),
    "strided": (lambda lib, a, b: a[1::2, ::3] @ b[2:22, 1::2].flip(1), (41, 60), (30, 50)),
    "expanded": (lambda lib, a, b: a.expand(20, 30) @ b.expand(30, 40), (1, 30), (30, 1)),
    "both results": (lambda lib, a, b, c: ((h := a @ b), (h * c).tanh()), (3, 20, 30), (30, 40), (3, 1, 40)),
    "turned result": (lambda lib, a, b, c: (a @ b).T.contiguous() + c, (20, 30), (30, 40), (40, 20)),
}  # fmt: skip


@pytest.mark.parametrize("name", VIEWED_PRODUCTS)
def test_matmul_through_views(name):
    check(*VIEWED_PRODUCTS[name])


FOLDED_SHAPES = [(3, 5), (70, 1), (33, 100), (1001, 3), (3, 70001), (517, 300), (40, 4200), (9000, 17)]


@pytest.mark.parametrize("shape", FOLDED_SHAPES, ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_folds_along_each_axis(shape, dim):
    check(lambda lib, x: ((x * x).sum(dim), x.amax(dim), x.var(dim, correction=0), x.argmin(dim)), shape)
    check(lambda lib, x: x.softmax(dim), shape)
    check(lambda lib, x: (x.abs().cumsum(dim), (x * x).sum()), shape)


LOOPS = {
    "transposed": (lambda lib, a, b: a.T * 2 + b, (70, 45), (45, 70)),
    "strides": (lambda lib, a: a[:, ::2] + a[:, 1::2] * a[:, :25].flip(1) + a.view(-1)[::3][:25], (9, 50)),
    "reshaped permute": (lambda lib, a: a.permute(2, 0, 1).reshape(10, 21) + 1, (5, 6, 7)),
    "ragged reshape": (lambda lib, a: a.T.reshape(4, 15) + 1, (6, 10)),
    "outer axes": (lambda lib, a: (a * a).mean((0, 2)), (40, 5, 333)),
    "middle axis": (lambda lib, a: a - a.mean(1, keepdim=True), (3, 70, 50)),
    "normalised channels": (lambda lib, a: (a - a.mean((0, 2), keepdim=True)) / a.std((0, 2), keepdim=True),
                            (6, 5, 37)),
    "broadcast then reduce": (lambda lib, a, b: (a[:, None] - b).square().sum(-1), (50, 3), (60, 3)),
    "pieces": (lambda lib, a, b: lib.cat([a.exp(), b, a + 1], 1).sum(0), (9, 20), (9, 3)),
    "padded": (lambda lib, a: lib.nn.functional.pad(1 / a, (3, 18, 1, 0), value=2.0), (4, 21)),
    "large outputs": (lambda lib, a: (a * 2 + 1, a.softmax(1)), (2048, 1600)),
}  # fmt: skip


@pytest.mark.parametrize("name", LOOPS)
def test_loops(name):
    check(*LOOPS[name])


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_results_do_not_depend_on_the_thread_count(threads):
    def work():
        realize.forget_plans()
        x = braze.tensor(np.random.default_rng(0).standard_normal((700, 500), dtype=np.float32))
        return [y.numpy().copy() for y in (x.sum(), x.sum(0), x.softmax(1), x @ x.T)]

    usual, expected = braze.get_num_threads(), work()
    braze.set_num_threads(threads)
    try:
        for got, want in zip(work(), expected):
            np.testing.assert_array_equal(got, want)
    finally:
        braze.set_num_threads(usual)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_to_half_types(dtype):
    x = np.arange(0, 1 << 32, 4096 * 3, dtype=np.uint32).view(np.float32)
    got = braze.tensor(x, device=DEVICE).to(getattr(braze, dtype)).realize().float().cpu().numpy()
    np.testing.assert_array_equal(got, torch.tensor(x).to(getattr(torch, dtype)).float().numpy())
