"""Programs that reach each form of kernel and each of its tilings, checked against the CPU backend."""

import numpy as np

import braze
import braze.nn.functional as F


def rows_of(x, count=7):
    """Return an index for each row of `x`, with many repeats."""
    return (x[:, 0].abs() * 1000).long() % count


def with_gradients(function):
    """Return a function that also gives the gradients of all arguments but the last, which is the seed."""

    def both(*arguments):
        inputs = [x.detach().requires_grad_() for x in arguments[:-1]]
        result = function(*inputs)
        return [result.detach(), *braze.autograd.grad(result, inputs, arguments[-1])]

    return both


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def banded(q, k, v):
    """Tiles are hidden at both ends of a row, and the first rows see nothing."""
    gap = braze.arange(q.shape[-2], device=q.device)[:, None] - braze.arange(k.shape[-2], device=q.device)
    return F.scaled_dot_product_attention(q, k, v, ((gap > 3) & (gap < 20)).realize())


def by_hand(q, k, v, bias):
    return (q @ k.mT / 4 + bias).softmax(-1) @ v


def without_softmax(q, k, v):
    """Its second reduction cannot run beside the first."""
    scores = q @ k.mT
    centred = scores - scores.mean(-1, keepdim=True)
    return (centred / centred.abs().amax(-1, keepdim=True)) @ v


# A function, and its arguments' shapes. The sizes are ragged and span several programs.
CASES = {
    "elementwise": (lambda x, y: F.gelu(x * y + 1)[1:, ::2], (70, 45), (45,)),
    "transpose": (lambda x, y: x.T + y, (70, 45), (45, 70)),
    "pad and concat": (lambda x, y: braze.cat([F.pad(x, (3, 1, 1, 0), value=2.0), y], 1), (9, 20), (10, 3)),
    "rows in registers": (lambda x, w: F.layer_norm(x, w.shape, w, w), (37, 200), (200,)),
    "rows in a loop": (lambda x: x.log_softmax(1), (3, 9001)),
    "columns": (lambda x: (x.var(0), x.argmax(0)), (150, 70)),
    "split sum": (lambda x: x.square().mean(), (50001,)),
    "split columns": (lambda x: x.amax(0), (1100, 70)),
    "scan": (lambda x: x.abs().cumsum(1), (3, 4100)),
    "gather": (lambda x: x[rows_of(x)], (50, 33)),
    "atomic scatter": (lambda x: x[:7].index_add(0, rows_of(x), x), (50, 33)),
    "ordered scatter": (lambda x: x[:7].index_reduce(0, rows_of(x), x, "amax"), (20, 150)),
    "linear": (lambda x, w, b: F.linear(x, w, b).relu(), (70, 45), (50, 45), (50,)),
    "deep product": (lambda a, b, c: (a.T @ b + c).relu(), (2100, 5), (2100, 7), (7,)),
    "batched product": (lambda a, b: a @ b.mT, (3, 19, 33), (3, 21, 33)),
    "ragged depth": (lambda a, b: a @ b, (20, 203), (203, 17)),
    "few rows": (lambda x, w, b: F.linear(x, w, b).relu(), (3, 600), (21, 600), (21,)),
    "few rows by columns": (lambda x, w: x @ w, (2, 5, 70), (2, 70, 45)),
    "transposed convolution": (
        with_gradients(lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1)),
        *((1, 8, 3, 4), (8, 9, 4, 4), (1, 9, 6, 8)),
    ),
    "convolution": (
        with_gradients(lambda x, w: F.conv2d(x, w, padding=1).relu()),
        *((2, 5, 7, 6), (9, 5, 3, 3), (2, 9, 7, 6)),
    ),
    "strided grouped convolution": (
        with_gradients(lambda x, w: F.conv1d(x, w, stride=2, padding=2, groups=2)),
        *((3, 12, 21), (20, 6, 3), (3, 20, 12)),
    ),
    "causal attention": (with_gradients(causal), (2, 70, 20), (2, 70, 20), (2, 70, 9), (2, 70, 9)),
    "long causal attention": (with_gradients(causal), (200, 16), (150, 16), (150, 16), (200, 16)),
    "banded attention": (with_gradients(banded), (150, 16), (130, 16), (130, 16), (150, 16)),
    "attention by hand": (by_hand, (2, 2, 19, 8), (2, 2, 75, 8), (2, 2, 75, 8), (2, 1, 75)),
    "attention without softmax": (without_softmax, (19, 8), (75, 8), (75, 5)),
}
TOLERANCES = {braze.float64: 1e-12, braze.float32: 2e-5, braze.float16: 2e-3, braze.bfloat16: 1.6e-2}


def assert_close(got, want):
    assert (got.device.type, got.dtype, got.shape) == ("cuda", want.dtype, want.shape)
    if want.dtype.is_floating_point:
        expected, tolerance = want.double().numpy(), TOLERANCES[want.dtype]
        typical = np.quantile(np.abs(expected[np.isfinite(expected)]), 0.7)
        np.testing.assert_allclose(got.cpu().double().numpy(), expected, tolerance, tolerance * typical)
    else:
        np.testing.assert_array_equal(got.cpu().numpy(), want.numpy())


def compare(function, *inputs):
    got, want = function(*(x.cuda() for x in inputs)), function(*inputs)
    got, want = (x if isinstance(x, (tuple, list)) else [x] for x in (got, want))
    braze.realize(*got)
    for mine, theirs in zip(got, want, strict=True):
        assert_close(mine, theirs)


def compare_on_noise(function, *shapes, dtype=braze.float32):
    random = np.random.default_rng(0)
    compare(function, *(braze.tensor(random.standard_normal(shape)).to(dtype) for shape in shapes))
