"""Convolution, attention and packed weights, at sizes that reach each of their fast paths."""

import numpy as np
import pytest
import torch

import braze
from braze.runtime.cpu.kernels import HARDWARE
from tests.oracle import assert_same, compare, evaluate, integers, leaves, uniform
from tests.test_plans import counted


def assert_near_exact(function, *inputs):
    """Against PyTorch in float64: the error may be a few roundings of the largest value."""
    wide = [type(x)(np.float32(x.data).astype(np.float64), "float64") for x in inputs]
    exact = leaves(evaluate(torch, function, wide, 1))
    for got, want in zip(leaves(evaluate(braze, function, inputs, 1)), exact, strict=True):
        want = want.detach().numpy()
        np.testing.assert_allclose(got.detach().numpy(), want, rtol=0, atol=2e-6 * np.abs(want).max())


def kernels(*tensors):
    return braze.debug.dump(*tensors, stage="kernels")


CONVOLUTIONS = {
    "3x3": ((2, 19, 11, 13), (21, 19, 3, 3), {"padding": 1}),
    "1x1": ((3, 70, 5, 7), (130, 70, 1, 1), {}),
    "1x1 by image": ((3, 70, 17, 19), (50, 70, 1, 1), {}),
    "stem by image": ((2, 3, 45, 41), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "stem": ((2, 3, 29, 31), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "phases apart": ((2, 20, 13, 12), (24, 20, 3, 3), {"stride": 2, "padding": 1}),
    "dilated groups": ((2, 24, 12, 12), (30, 8, 3, 2), {"dilation": 2, "groups": 3, "stride": (1, 2)}),
    "depthwise": ((2, 20, 17, 19), (20, 1, 5, 5), {"groups": 20, "stride": 2, "padding": 2}),
    "winograd": ((4, 32, 16, 16), (64, 32, 3, 3), {"padding": 1}),
    "winograd ragged": ((3, 37, 21, 19), (45, 37, 3, 3), {"padding": (0, 2)}),
    "winograd strided across": ((3, 40, 18, 30), (48, 40, 3, 5), {"stride": (1, 2), "padding": (1, 3)}),
    "winograd 3d": ((2, 33, 9, 6, 7), (34, 33, 3, 3, 3), {"padding": 1}),
    "1d": ((4, 18, 100), (35, 18, 4), {"stride": 3}),
}


@pytest.fixture(params=["highest", "high"])
def precision(request):
    braze.set_float32_matmul_precision(request.param)
    yield request.param
    braze.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, precision):
    image, weight, options = CONVOLUTIONS[name]

    def convolve(t, *inputs):
        return getattr(t.nn.functional, f"conv{len(image) - 2}d")(*inputs, **options)

    inputs = uniform(*image), uniform(*weight), uniform(weight[0])
    assert_near_exact(convolve, *inputs)
    transformed = "0.75" in kernels(convolve(braze, *(x.on(braze) for x in inputs)))
    assert transformed == (name.startswith("winograd") and precision == "high")


def test_channels_stay_last_through_interpolation():
    def block(t, image, first, second):
        F = t.nn.functional
        return F.conv2d(F.interpolate(F.conv2d(image, first), scale_factor=2, mode="bilinear"), second)

    inputs = uniform(2, 5, 9, 11), uniform(37, 5, 1, 1), uniform(16, 37, 3, 3)
    assert_near_exact(block, *inputs)
    heads = [
        line
        for line in kernels(block(braze, *(x.on(braze) for x in inputs))).splitlines()
        if "reduce(" in line
    ]
    assert len(heads) == 2
    assert all(line.endswith("< 37, r0 < 2):") for line in heads)


def test_a_convolution_of_zeros_and_ones_counts_exactly():
    image, weight = (
        integers(*shape, low=0, high=2, dtype="float32") for shape in CONVOLUTIONS["winograd"][:2]
    )
    got, want = (t.nn.functional.conv2d(image.on(t), weight.on(t), padding=1) for t in (braze, torch))
    assert got.tolist() == want.tolist()


@pytest.mark.parametrize("channels", [2, 40])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (4, 3), (2, 3), (5, 2), ((3, 4), (2, 2))])
def test_a_transposed_convolution_keeps_nan_in_its_window(kernel, stride, channels):
    image = uniform(1, channels, 6, 7)
    image.data[0, 1, 2, 3] = np.nan
    weight = uniform(channels, channels, *np.broadcast_to(kernel, 2).tolist())
    compare(lambda t, *x: t.conv_transpose2d(*x, stride=stride).isnan(), image, weight, derivatives=0)


def test_rows_that_lie_in_the_padding_are_exactly_zero(precision):
    image, weight = uniform(4, 32, 16, 16).on(braze), uniform(64, 32, 3, 3).on(braze)
    result = braze.nn.functional.conv2d(image, weight, padding=3).numpy()
    assert result[:, :, 1].any() and not result[:, :, [0, -1]].any()


def test_convolution_over_changing_sizes():
    weight = uniform(40, 32, 3, 3, low=-0.1, high=0.1)
    for shape in [(4, 32, 20, 20), (3, 32, 22, 21), (5, 32, 23, 17), (2, 32, 9, 30), (2, 32, 3, 3)]:
        assert_near_exact(lambda t, x, w: t.nn.functional.conv2d(x, w, padding=1), uniform(*shape), weight)


def built_in(t, q, k, v, **options):
    return t.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def by_hand(t, q, k, v):
    mask = t.full((q.shape[-2], k.shape[-2]), -np.inf, dtype=q.dtype).triu(1)
    return t.softmax(q @ k.transpose(-2, -1) * 0.125 + mask, -1) @ v


ATTENTIONS = {
    "full": built_in,
    "causal": lambda *given: built_in(*given, is_causal=True),
    "padded": lambda t, q, k, v: built_in(t, q, k, v, attn_mask=t.arange(k.shape[-2])[None] < 21),
    "by hand": by_hand,
    "filled by hand": lambda t, q, k, v: (
        (q @ k.mT / 8).masked_fill(t.ones(q.shape[-2], k.shape[-2]).tril() == 0, -np.inf).softmax(-1) @ v
    ),
}


@pytest.mark.parametrize("name", ATTENTIONS)
@pytest.mark.parametrize(("queries", "keys", "width"), [(101, 101, 40), (50, 530, 64)])
def test_attention_never_stores_its_scores(name, queries, keys, width):
    inputs = [uniform(2, 3, length, width, seed=seed) for seed, length in enumerate((queries, keys, keys))]
    assert_near_exact(ATTENTIONS[name], *inputs)
    text = kernels(*leaves(evaluate(braze, ATTENTIONS[name], inputs, 1)))
    assert "attention" in text
    assert f"{queries * keys}*" not in text


def twin_layers(make):
    layers = []
    for library in (braze, torch):
        library.manual_seed(0)
        layers.append(make(library.nn))
    return layers


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inference_packs_a_weight_once_and_again_when_it_changes(dtype):
    mine, theirs = twin_layers(lambda nn: nn.Linear(75, 150))
    mine.to(getattr(braze, dtype)), theirs.to(getattr(torch, dtype))
    x = uniform(9, 75, dtype=dtype)

    def launched():
        with braze.no_grad(), torch.no_grad():
            given = x.on(braze).realize()
            braze.realize(*mine.parameters())
            with counted() as change:
                result = mine(given).realize()
            assert_same(result, theirs(x.on(torch)))
        return change.launched

    # A narrow dot instruction reads the weight where it lies.
    expected = [1, 1] if dtype in HARDWARE.narrow_dots else [2, 1]
    assert [launched(), launched()] == expected
    for change in (lambda w: w.mul_(2), lambda w: w[3].zero_()):
        change(mine.weight.data), change(theirs.weight.data)
        assert [launched(), launched()] == expected
    if dtype == "float32":
        for value in (1, 2):
            mine.weight.detach().numpy()[5] = theirs.weight.detach().numpy()[5] = value
            launched()


def test_packed_convolution_weights():
    mine, theirs = twin_layers(
        lambda nn: nn.Sequential(nn.Conv2d(33, 70, 3, padding=1), nn.ReLU(), nn.Conv2d(70, 128, 3, stride=2))
    )
    with braze.no_grad(), torch.no_grad():
        for shape in [(2, 33, 20, 20)] * 2 + [(1, 33, 25, 18)]:
            assert_same(mine(uniform(*shape).on(braze)), theirs(uniform(*shape).on(torch)))


def test_a_recurrence_has_one_product_for_its_weight_gradient():
    def recurrence(t, steps, weight, bias):
        hidden = steps[0]
        for fed in steps[1:]:
            hidden = (hidden @ weight.T + bias + fed).tanh()
        return hidden

    inputs = uniform(9, 5, 70), uniform(70, 70, low=-0.1, high=0.1), uniform(70)
    compare(recurrence, *inputs)
    assert kernels(*leaves(evaluate(braze, recurrence, inputs, 1))).count("dot(") == 8 + 8 + 1


@pytest.mark.usefixtures("fused")
def test_attention_by_hand_stores_no_weights_when_its_result_is_read_first():
    inputs = [uniform(2, 2, 300, 16, seed=seed) for seed in range(3)]
    found = []
    for t in (braze, torch):
        q, k, v = (x.on(t, requires_grad=True) for x in inputs)
        scores = q @ k.mT / 4
        weights = scores.softmax(-1)
        loss = (weights @ v).square().sum()
        loss.item()
        loss.backward()
        if t is braze:
            assert f"{300 * 300}*" not in kernels(q.grad, k.grad, v.grad)
            assert kernels(q.grad, k.grad, v.grad).count(": attention") >= 1
        found.append([q.grad, k.grad, v.grad, weights[0, 0, :2]])
    assert_same(*found)


@pytest.mark.parametrize("spoiled", range(3))
def test_a_masked_infinity_still_gives_nan(spoiled):
    inputs = [uniform(1, 2, length, 5, seed=seed) for seed, length in enumerate((3, 41, 41))]
    inputs[spoiled].data[0, 1, -1, 2] = np.inf
    compare(by_hand, *inputs)


@pytest.mark.parametrize("name", ["causal", "by hand"])
def test_attention_stays_one_kernel_when_its_width_changes(name):
    for shape in [(1, 4, 300, 16), (2, 3, 270, 24), (3, 2, 280, 8)]:
        inputs = [uniform(*shape, seed=seed) for seed in range(3)]
        result = ATTENTIONS[name](braze, *(x.on(braze) for x in inputs))
        with counted() as change:
            result.realize()
        assert change.launched == 1
        assert_same(result, ATTENTIONS[name](torch, *(x.on(torch) for x in inputs)))


def test_a_large_product_gets_blocks_of_its_own():
    braze.runtime.realize.forget_plans()
    built = []
    for size in (64, 100, 200, 600, 700, 1300):
        left, right = (braze.rand(size, size).realize() for _ in range(2))
        with counted() as change:
            product = (left @ right).realize()
        built.append(change.plans)
        np.testing.assert_allclose(product.numpy(), left.numpy() @ right.numpy(), rtol=2e-5)
    assert built == [1, 1, 0, 1, 0, 1]
