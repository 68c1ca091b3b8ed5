"""Every layer holds what PyTorch's holds, crosses in a file both ways, and calls the same functions."""

import copy
import inspect
import io
import pickle

import pytest
import torch

import braze
from tests.layer_table import LAYERS, arguments_of, build
from tests.scenarios import assert_same, on_both, plain
from tests.test_serialization import DIRECTIONS

pytestmark = pytest.mark.filterwarnings("ignore")
TOLERANCES = {"rtol": 2e-4, "atol": 5e-5}
CALLABLE = [source for source, arguments in LAYERS.items() if arguments]


def path_of(kind):
    return f"{kind.__module__.partition('.')[2]}.{kind.__qualname__}"


def facts(lib, item, path):
    if lib.nn.parameter.is_lazy(item):
        yield path, type(item).__name__
    elif isinstance(item, lib.Tensor):
        yield path, (type(item).__name__, tuple(item.shape), item.requires_grad)
    elif isinstance(item, (dict, tuple, list)):
        # A hook's key counts the hooks before it in the process, so its position stands for it.
        keys = [key if isinstance(key, str) else at for at, key in enumerate(item)]
        yield path, (type(item).__name__, keys)
        for key, member in zip(keys, item.values() if isinstance(item, dict) else item):
            yield from facts(lib, member, f"{path}[{key}]")
    elif inspect.isroutine(item):
        yield path, item.__name__
    elif type(item).__module__.partition(".")[0] != lib.__name__:
        yield path, (type(item).__name__, item if isinstance(item, (int, float, str, set)) else None)
    else:
        yield path, path_of(type(item))
        if not isinstance(item, lib.utils.hooks.RemovableHandle):
            state = vars(item) if isinstance(item, lib.nn.Module) else item.__getstate__()
            for name, member in state.items():
                if name != "module":  # A hook's way back to its owner.
                    yield from facts(lib, member, f"{path}.{name}")


def described(lib, layer):
    """Return all that a layer holds, by path, in terms that the libraries share."""
    return dict(facts(lib, layer, "layer"))


def behaviour(lib, source, layer):
    """Return a layer's results, and then its gradients, state and repr."""
    lib.manual_seed(2)
    results = layer(*arguments_of(lib, source, layer)) if LAYERS[source] else None
    first = results[0] if isinstance(results, tuple) else results
    if first is not None and first.requires_grad:
        first.sin().sum().backward()
    results = tuple(results) if isinstance(results, tuple) else results
    text = repr(layer).replace("braze.", "torch.")
    return plain([results, [x.grad for x in layer.parameters()], dict(layer.state_dict()), text])


def test_the_table_has_every_layer():
    built = {type(build(braze, source)) for source in LAYERS}
    offered = {x for x in vars(braze.nn).values() if isinstance(x, type) and issubclass(x, braze.nn.Module)}
    assert offered - built == set()


@pytest.mark.parametrize("source", LAYERS)
def test_attributes_and_class_paths_are_pytorchs(source):
    assert described(braze, build(braze, source)) == described(torch, build(torch, source))


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize("source", LAYERS)
def test_a_whole_layer_crosses(source, writer, reader):
    layer, file = build(writer, source), io.BytesIO()
    writer.save(layer, file)
    file.seek(0)
    loaded = reader.load(file, weights_only=False)
    assert described(reader, loaded) == described(writer, layer)
    assert_same(behaviour(reader, source, loaded), behaviour(writer, source, layer), source, **TOLERANCES)


@pytest.mark.parametrize("source", [source for source in LAYERS if "weight_norm" not in source])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_independent(source, duplicate):
    layer = build(braze, source)
    twin = duplicate(layer)
    assert_same(behaviour(braze, source, twin), behaviour(braze, source, layer), source)


def functions_called(lib, source, monkeypatch):
    """Return the outermost calls into `nn.functional`: each one's name, and how its arguments were passed."""
    layer, calls, running = build(lib, source), [], []
    arguments = arguments_of(lib, source, layer)

    def watched(name, function):
        def call(*given, **options):
            if not running:
                calls.append((name, len(given), sorted(options)))
            running.append(name)
            try:
                return function(*given, **options)
            finally:
                running.pop()

        return call

    for name, function in list(vars(lib.nn.functional).items()):
        computes = not name.startswith(("_", "has_torch_function"))
        if computes and inspect.isroutine(function) and hasattr(braze.nn.functional, name):
            monkeypatch.setattr(lib.nn.functional, name, watched(name, function))
    lib.manual_seed(2)
    result = layer(*arguments)
    return calls, plain(result[0] if isinstance(result, tuple) else result)


@pytest.mark.parametrize("source", CALLABLE)
def test_a_layer_calls_the_functions_that_pytorchs_calls(source, monkeypatch):
    got, wanted = (functions_called(lib, source, monkeypatch) for lib in (braze, torch))
    assert_same(got, wanted, source, **TOLERANCES)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("name", ["linear", "softmax", "dropout", "scaled_dot_product_attention"])
@on_both(**TOLERANCES)
def test_attention_sees_a_replaced_function(lib, name, need_weights):
    layer, x = lib.nn.MultiheadAttention(4, 2, dropout=0.25, batch_first=True), lib.randn(2, 3, 4)
    original = getattr(lib.nn.functional, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lib.nn.functional, name, lambda *given, **options: original(*given, **options) * 2)
        yield layer(x, x, x, need_weights=need_weights)
