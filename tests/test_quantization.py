"""Narrow weights, and the products that read them."""

import io
import math
import re

import pytest
import torch

import braze
from braze import debug, nn

pytestmark = pytest.mark.usefixtures("tier")


def network(features=96):
    braze.manual_seed(0)
    return nn.Sequential(nn.Linear(features, 200), nn.GELU(), nn.Linear(200, 70, bias=False))


def by_definition(layer):
    """Widen the weights in PyTorch, from the documented format."""
    codes, scales = (torch.tensor(x.tolist()).double() for x in (layer.codes, layer.scales))
    if layer.bits == 8:
        return codes * scales[:, None]
    runs = codes.view(len(codes), -1, 16)
    whole = torch.cat([runs % 16, runs // 16], 2).view(*scales.shape, -1)
    return (whole * scales[..., None] + torch.tensor(layer.offsets.tolist()).double()[..., None]).flatten(1)


@pytest.mark.parametrize("dtype", [braze.float32, braze.bfloat16], ids=str)
@pytest.mark.parametrize(("bits", "group", "features"), [(8, 32, 77), (4, 32, 96), (4, 64, 1216)])
def test_a_layer_multiplies_by_the_weights_that_it_stores(bits, group, features, dtype):
    original = nn.Linear(features, 150).to(dtype)
    layer = braze.quantize(original, bits, group_size=group)
    weight, exact = by_definition(layer), torch.tensor(original.weight.tolist()).double()
    assert layer.bits == bits and (weight - exact).abs().max() < exact.abs().max() * 1.6 / 2 ** (bits - 1)
    for rows in ((), (1, 1), (3,), (2, 70)):
        x = braze.randn(*rows, features).to(dtype).requires_grad_()
        result = layer(x)
        wanted = torch.tensor(x.tolist()).double() @ weight.T + torch.tensor(layer.bias.tolist())
        tolerance = (1e-5 if dtype is braze.float32 else 2**-7) * wanted.abs().max()
        assert result.dtype is dtype and (torch.tensor(result.tolist()) - wanted).abs().max() < tolerance
        (gradient,) = braze.autograd.grad(result.sum(), x)
        assert (torch.tensor(gradient.tolist()) - weight.sum(0)).abs().max() < tolerance


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rows", [1, 40])
def test_the_wide_weights_are_never_stored(bits, rows):
    layer, x = braze.quantize(nn.Linear(256, 192), bits), braze.randn(rows, 256).realize()
    braze.realize(layer.bias)
    with braze.no_grad():
        listing = debug.dump(layer(x), stage="kernels")
    maps = re.findall(r": map\((.*)\):", listing)
    assert "int8 = in" in listing and all(math.prod(map(int, re.findall(r"< (\d+)", x))) <= 256 for x in maps)


@pytest.mark.parametrize("bits", [8, 4])
def test_it_saves_and_loads_as_a_state_dict(bits):
    model, file, x = braze.quantize(network(), bits), io.BytesIO(), braze.randn(5, 96)
    assert [layer.bits for layer in model[::2]] == [bits, 8]
    braze.save(model.state_dict(), file)
    file.seek(0)
    assert {x.dtype for x in torch.load(file).values()} >= {torch.int8, torch.float32}
    file.seek(0)
    with braze.device("meta"):
        other = braze.quantize(network(), bits)
    other.load_state_dict(braze.load(file), assign=True)
    assert braze.equal(other(x), model(x))


def test_shared_and_skipped_layers_and_attention():
    model = network(200)
    model.append(model[0])
    braze.quantize(model, skip=["2"])
    assert model[3] is model[0] and model[0].bits == 8 and type(model[2]) is nn.Linear
    block, x = nn.TransformerEncoderLayer(32, 2, 64).eval(), braze.randn(3, 2, 32)
    before = block(x).realize()
    assert 0 < (braze.quantize(block)(x) - before).abs().max() < 0.02


def test_zeros_stay_zeros_and_bad_input_is_refused():
    layer = nn.Linear(32, 2, bias=False)
    nn.init.zeros_(layer.weight)
    assert [braze.quantize(layer, bits)(braze.ones(32)).tolist() for bits in (4, 8)] == [[0, 0]] * 2
    for options, message in (
        ({"bits": 3}, "4 or 8"),
        ({"group_size": 48}, "multiple"),
        ({"skip": ["x"]}, "'x'"),
    ):
        with pytest.raises(ValueError, match=message):
            braze.quantize(network(), **options)
    nn.init.constant_(layer.weight, float("nan"))
    with pytest.raises(ValueError, match="not finite"):
        braze.quantize(layer)
