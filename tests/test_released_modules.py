"""Whole modules that braze 0.1 wrote still open, with today's attributes, and run."""

import functools
import io
import pickle

import pytest
import torch

import braze
from tests.layer_table import build
from tests.released.write_modules import HERE, SOURCES, result_of, small_model
from tests.scenarios import assert_same
from tests.test_layer_objects import described

pytestmark = pytest.mark.filterwarnings("ignore")


@functools.cache
def released_layers():
    return braze.load(HERE / "modules_layers.pt", weights_only=False)


@pytest.mark.parametrize("source", SOURCES)
def test_a_released_layer_runs_and_can_be_saved_for_pytorch(source):
    layer, result = released_layers()[source]
    assert described(braze, layer) == described(braze, build(braze, source))
    file = io.BytesIO()
    braze.save(layer, file)
    file.seek(0)
    assert repr(torch.load(file, weights_only=False)) == repr(layer).replace("braze.", "torch.")
    assert_same(result_of(source, layer), result, source)


def test_released_hooks_run_and_their_handles_remove_them():
    layer = braze.load(HERE / "modules_hooks.pt", weights_only=False)
    x = braze.ones(2, requires_grad=True)
    output = layer(x)
    output.backward()
    assert (output.tolist(), x.grad.tolist()) == ([10.0], [6.0, 6.0])
    layer.handle.remove()
    assert layer(x).tolist() == [5.0]
    assert not layer._forward_hooks_with_kwargs
    layer.load_state_dict(layer.state_dict())
    assert layer(x).tolist() == [4.0]


def test_a_released_plain_pickle_runs():
    def result(model):
        braze.manual_seed(1)
        return model(braze.randn(3, 2, 4))[0].tolist()

    loaded = pickle.loads((HERE / "modules_pickled.pt").read_bytes())
    assert_same(result(loaded), result(small_model()), "result")
