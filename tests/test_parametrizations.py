"""Weights that are computed from others follow them through training, assignment, copies and removal."""

import copy
import pickle

import pytest

from tests.scenarios import leaf, on_both, raised

CLOSE = {"rtol": 2e-4, "atol": 2e-5}
WRAPPERS = [
    "weight_norm", "spectral_norm", "parametrizations.weight_norm", "parametrizations.spectral_norm",
    "parametrizations.orthogonal",
]  # fmt: skip


def losses(lib, layer, x):
    optimizer = lib.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        with lib.nn.utils.parametrize.cached():
            loss = (layer(x) - layer(x * x).sin()).square().mean()
        loss.backward()
        optimizer.step()
        yield loss


@pytest.mark.parametrize("name", WRAPPERS)
@on_both(**CLOSE)
def test_a_computed_weight_follows_its_originals(lib, name):
    utils, x = lib.nn.utils, leaf(lib, 5, 4)
    wrap = eval(name, dict(vars(utils)))
    layer, other = wrap(lib.nn.Linear(4, 4)), wrap(lib.nn.Linear(4, 4))
    yield list(losses(lib, layer, x)), dict(layer.state_dict()), repr(layer)
    other.load_state_dict(layer.state_dict())
    yield other.eval()(x), layer.eval()(x), layer.state_dict()._metadata[""]
    if utils.parametrize.is_parametrized(layer):
        yield copy.deepcopy(layer)(x), raised(pickle.dumps, layer)
        utils.parametrize.remove_parametrizations(layer, "weight")
    else:
        yield raised(wrap, layer)
        getattr(utils, f"remove_{name}")(layer)
    yield type(layer).__name__, layer(x), dict(layer.state_dict())


@pytest.mark.parametrize("use_trivialization", [True, False])
@pytest.mark.parametrize("orthogonal_map", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("sizes", [(4, 4), (3, 5), (5, 3)])
@on_both(**CLOSE)
def test_an_orthogonal_weight(lib, sizes, orthogonal_map, use_trivialization):
    layer = lib.nn.Linear(*sizes)
    lib.nn.utils.parametrizations.orthogonal(
        layer, orthogonal_map=orthogonal_map, use_trivialization=use_trivialization
    )
    yield list(losses(lib, layer, leaf(lib, 5, sizes[0]))), layer.weight, dict(layer.state_dict())
    yield raised(setattr, layer, "weight", lib.eye(*sizes[::-1]).flip(0)), layer.weight
    yield raised(setattr, layer, "weight", lib.ones(2, 2))


@on_both(**CLOSE)
def test_orthogonal_takes_a_batch_and_refuses_the_rest(lib):
    orthogonal = lib.nn.utils.parametrizations.orthogonal
    yield orthogonal(lib.nn.Conv1d(3, 2, 2)).weight
    yield raised(orthogonal, lib.nn.Linear(2, 2), "bias"), raised(orthogonal, lib.nn.Linear(2, 2), "absent")
    yield raised(orthogonal, lib.nn.Linear(2, 2), orthogonal_map="other")


@on_both(**CLOSE)
def test_spectral_norm_loads_the_oldest_checkpoints(lib):
    source, layer = (lib.nn.utils.spectral_norm(lib.nn.Linear(3, 3)) for _ in range(2))
    source(lib.ones(3))
    state = {**source.state_dict(), "weight": source.weight.detach()}
    del state["weight_v"]
    layer.load_state_dict(state)
    yield layer.eval()(lib.ones(3))
