"""What braze 0.1.0 saved still opens, and goes on as a new object would."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import braze
from tests.released import objects
from tests.test_damaged_checkpoints import holding

FOLDER = Path(objects.__file__).parent
# Each line is a module, and the names in it that a file may use.
NAMES = {line.split()[0]: line.split()[1:] for line in (FOLDER / "names.txt").read_text().splitlines()}


@pytest.fixture(params=["save", "pickle"])
def opened(request):
    if request.param == "pickle":
        return pickle.loads((FOLDER / "everything.pickle").read_bytes()).__getitem__
    return lambda name: braze.load(FOLDER / f"{name}.pt", weights_only="state" in name)


def test_a_state_dict(opened):
    state = opened("state_dict")
    braze.testing.assert_close(state, objects.model().state_dict())
    state["0.weight"].zero_()
    assert not state["2.weight"].any()


def test_a_whole_module(opened):
    loaded, fresh = opened("module"), objects.model()
    assert repr(loaded) == repr(fresh) and loaded[0].weight is loaded[2].weight and not loaded.training
    for model in loaded, fresh:
        model(objects.batch()).square().sum().backward()
    braze.testing.assert_close(*([p.grad for p in model.parameters()] for model in (loaded, fresh)))


@pytest.mark.parametrize("name", objects.OPTIMIZERS)
def test_an_optimizer(opened, name):
    loaded, resumed, fresh = opened("optimizers")[name], objects.optimizer(name), objects.optimizer(name)
    resumed.state.clear()
    resumed.load_state_dict(opened("optimizer_states")[name])
    assert type(loaded) is type(fresh) and vars(loaded).keys() <= vars(fresh).keys()
    for state in loaded.state.values():
        assert "step" not in state or repr(state["step"]) == "tensor(2.)"
    expected = objects.train(fresh)
    braze.testing.assert_close([objects.train(loaded), objects.train(resumed)], [expected] * 2)


@pytest.mark.parametrize("name", objects.SCHEDULES)
def test_a_scheduler(opened, name):
    loaded, resumed, fresh = opened("schedulers")[name], objects.scheduler(name), objects.scheduler(name)
    resumed.load_state_dict(opened("scheduler_states")[name])
    expected = pytest.approx(objects.advance(fresh), rel=1e-12)
    assert objects.advance(loaded) == expected and objects.advance(resumed) == expected
    assert vars(loaded).keys() == vars(fresh).keys()


def test_a_generator(opened):
    loaded, fresh = opened("generator"), objects.generator()
    assert (loaded.initial_seed(), loaded.device) == (7, fresh.device)
    assert braze.randn(5, generator=loaded).tolist() == braze.randn(5, generator=fresh).tolist()


def test_tensors_constants_and_a_scaler(opened):
    loaded, fresh = opened("others"), objects.others()
    assert repr(loaded["tensors"]) == repr(fresh["tensors"]) and loaded["constants"] == fresh["constants"]
    assert loaded["scaler"].state_dict() == fresh["scaler"].state_dict()
    base, view, tagged, parameter, *_ = loaded["tensors"]
    view.zero_()
    assert base.tolist() == [[0, 0, 0], [3, 0, 0]] and tagged.tag == parameter.tag == "kept"


def test_a_process_that_has_imported_nothing_opens_them():
    program = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"
    assert subprocess.check_output([sys.executable, "-c", program, FOLDER / "everything.pickle"]) == b"8\n"


def naming(module, name):
    return b"\x80\x04" + pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.STOP


@pytest.mark.parametrize("module", NAMES)
def test_every_name_resolves(module):
    """A plain pickle named braze, and `save` put torch in its place."""
    for name in NAMES[module]:
        found = pickle.loads(naming(module, name))
        for spelling in module, module.replace("braze", "torch", 1):
            file = io.BytesIO(holding(naming(spelling, name)))
            assert braze.load(file, weights_only=False) == found, name
