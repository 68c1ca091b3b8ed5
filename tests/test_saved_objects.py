"""Whole objects cross between PyTorch's files and braze's, and then behave the same."""

import functools
import inspect
import io
import pickle

import pytest
import torch

import braze
from tests.test_serialization import DIRECTIONS

FAMILIES = [
    "", "Tensor", "linalg", "special", "func", "autograd", "nn.functional", "nn.init", "nn.utils",
    "nn.utils.rnn", "utils.data", "signal.windows", "optim.swa_utils",
]  # fmt: skip


def crossed(item, writer, reader, **options):
    file = io.BytesIO()
    writer.save(item, file, **options)
    file.seek(0)
    return reader.load(file, weights_only=False)


def member(library, path):
    return functools.reduce(getattr, filter(None, path.split(".")), library)


@functools.cache
def shared_functions():
    """Map each path that both libraries have, and that PyTorch can pickle, to its function in each."""
    found = {}
    for family in FAMILIES:
        for name in dir(member(torch, family)):
            own = getattr(member(braze, family), name, None) if name[0] != "_" else None
            if inspect.isfunction(own) and own.__module__.startswith("braze"):
                theirs = getattr(member(torch, family), name)
                try:
                    pickle.dumps(theirs)
                except (pickle.PicklingError, AttributeError, TypeError):
                    theirs = None
                found[f"{family}.{name}"] = {braze: own, torch: theirs}
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_every_function_crosses(writer, reader):
    functions, wrong = shared_functions(), []
    assert len(functions) > 1200
    for path, pair in functions.items():
        if pair[writer] is not None:
            # One function may have several names in one library that are separate in the other.
            names = [name for name, other in functions.items() if other[writer] is pair[writer]]
            try:
                loaded = crossed(pair[writer], writer, reader)
            except Exception as error:
                loaded = error
            if not any(loaded is member(reader, name) for name in names):
                wrong.append((path, loaded))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize("name", ["gelu", "softplus", "logsigmoid", "threshold", "relu"])
def test_a_function_may_be_allowed_by_itself(name, writer, reader, tmp_path):
    writer.save(getattr(writer.nn.functional, name), tmp_path / "x.pt")
    with pytest.raises(pickle.UnpicklingError):
        reader.load(tmp_path / "x.pt")
    with reader.serialization.safe_globals([getattr(reader.nn.functional, name)]):
        assert reader.load(tmp_path / "x.pt") is getattr(reader.nn.functional, name)


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_classes_cross(writer, reader):
    paths = ["no_grad", "Generator", "distributions.Normal", "distributions.StudentT", "cuda.amp.GradScaler"]
    loaded = crossed([member(writer, path) for path in paths], writer, reader)
    assert loaded == [member(reader, path) for path in paths]
