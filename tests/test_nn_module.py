"""Module behaviour and errors. Most scenarios run on both libraries and must report the same."""

import copy
import gc
import pickle
import weakref

import pytest
import torch

import braze
from braze import nn

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def model_of(lib):
    lib.manual_seed(0)
    return lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3), lib.nn.Linear(3, 1))


def listed(tensors):
    return [None if x is None else [round(item, 3) for item in x.flatten().tolist()] for x in tensors]


@scenario
def assignment_registers_members(lib):
    module = lib.nn.Module()
    module.late = None
    module.weight = lib.nn.Parameter(lib.ones(2))
    module.late = lib.nn.Linear(1, 1)
    module.register_buffer("kept", lib.zeros(1))
    module.register_buffer("scratch", lib.zeros(1), persistent=False)
    module.marked = lib.nn.Buffer(lib.ones(1))
    module.kept, module.other = lib.ones(3), lib.nn.Buffer(lib.ones(1))
    module.plain = lib.ones(1)
    module._modules["direct"] = lib.nn.ReLU()
    module._parameters["weight"] = lib.nn.Parameter(lib.zeros(4))
    del module.marked
    names = [name for name, _ in module.named_buffers()]
    return (
        list(module.state_dict()),
        names,
        repr(module),
        listed([module.weight, module.kept]),
        repr(module.direct),
    )


@scenario
def conversion_keeps_parameters(lib):
    model = model_of(lib)
    weight = model[0].weight
    model(lib.rand(4, 2)).sum().backward()
    model.to("cpu", lib.float64)
    dtypes = [str(x.dtype).split(".")[1] for x in [*model.state_dict().values(), weight.grad]]
    return model[0].weight is weight, weight.is_leaf, weight.requires_grad, dtypes


@scenario
def loading_reports_keys(lib):
    model, state = model_of(lib), model_of(lib).state_dict()
    state["2.bias"] = lib.tensor([5.0])
    whole = repr(model.load_state_dict(state))
    state["extra"], state["0.other"] = state.pop("0.bias"), lib.ones(1)
    partial = model.load_state_dict(state, strict=False)
    lazy = lib.nn.LazyLinear(1)
    lazy.load_state_dict(model[2].state_dict())
    return whole, tuple(partial), listed([model[2].bias, lazy(lib.ones(3))])


@scenario
def copies_are_independent_and_keep_ties(lib):
    model = lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    report = []
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        lib.nn.init.zeros_(twin[0].weight)
        twin[0].bias = None
        report += [twin[0].weight is twin[1].weight, type(twin[1].bias).__name__, list(twin.state_dict())]
    return report, model[0].weight.any().item(), len(list(model.parameters()))


@scenario
def forward_hooks(lib):
    layer, seen = lib.nn.Identity(), []
    first = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_pre_hook(
        lambda module, args, kwargs: ((args[0] * 2,), kwargs), prepend=True, with_kwargs=True
    )
    layer.register_forward_hook(lambda module, args, output: output * 10)
    with lib.nn.modules.module.register_module_forward_hook(lambda module, args, output: seen.append(output)):
        results = [layer(3)]
    first.remove()
    return [*results, layer(3)], seen


@scenario
def hooks_that_change_during_a_call(lib):
    layer, seen = lib.nn.Identity(), []
    stale = layer.register_forward_hook(lambda module, args, output: output * 10)

    def swap(module, args):
        stale.remove()
        module.register_forward_hook(lambda module, args, output: output + 1)

    with layer.register_forward_pre_hook(swap):
        result = layer(3)
    layer.register_forward_hook(lambda module, args, output: seen.append("before"), always_call=True)
    layer.register_forward_hook(lambda module, args, output: 1 / 0)
    layer.register_forward_hook(lambda module, args, output: seen.append("after"), always_call=True)
    with pytest.raises(ZeroDivisionError):
        layer(3)
    return result, seen


@scenario
def assigning_a_state_dict_keeps_its_ties(lib):
    source, target = (lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Linear(2, 2)) for _ in range(2))
    source[1].weight, seen = source[0].weight, []
    target.register_load_state_dict_pre_hook(
        lambda module, state, prefix, metadata, *_: seen.append(metadata)
    )
    target.load_state_dict(source.state_dict(keep_vars=True), assign=True)
    return target[0].weight is target[1].weight, seen


@scenario
def assigning_needs_a_working_inverse(lib):
    class Doubled(lib.nn.Module):
        def forward(self, x):
            return x * 2

        def right_inverse(self, x):
            raise NotImplementedError

    layer = lib.nn.utils.parametrize.register_parametrization(model_of(lib)[0], "weight", Doubled())
    with pytest.raises(NotImplementedError):
        layer.weight = lib.ones(3, 2)
    return listed([layer.weight])


@scenario
def rarer_arguments(lib):
    layer, named = lib.nn.Linear(1, 1).to(float), lib.nn.ParameterDict()
    named.update({"z": lib.ones(1), "y": lib.ones(2)})
    repeated = list(lib.nn.Sequential(layer, layer).modules(remove_duplicate=False))
    meta = lib.nn.init.trunc_normal_(lib.empty(2, device="meta"))
    return layer.weight.dtype is lib.float64, list(named), len(repeated), meta.is_meta


@scenario
def backward_hooks(lib):
    model, seen = model_of(lib), []
    model[2].register_full_backward_pre_hook(lambda module, outputs: (outputs[0] * 3,))
    model[2].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
    for layer in model[0], model[2]:
        layer.register_full_backward_hook(
            lambda module, inputs, outputs: seen.append(listed(inputs + outputs))
        )
    model(lib.rand(4, 2)).square().sum().backward()
    return seen, listed(parameter.grad for parameter in model.parameters())


@scenario
def containers(lib):
    nn = lib.nn
    layers = nn.ModuleList([nn.ReLU(), nn.ReLU(), nn.Tanh()])
    layers.insert(0, nn.Sigmoid())
    layers += [nn.GELU(), nn.SiLU()]
    del layers[-2]
    chain = nn.Sequential(*layers)[1:3] + nn.Sequential(nn.Flatten())
    table = nn.ModuleDict({"b": chain, "a": layers, "c": nn.ELU()})
    table.pop("c")
    values = nn.ParameterList([lib.ones(2), nn.Parameter(lib.ones(1, 3))])
    named = nn.ParameterDict({"z": lib.ones(1), "y": lib.ones(2)})
    paths = [name for name, _ in table.named_modules()]
    return repr(table), paths, list(values.state_dict()), list(named), repr(values[-1]), hasattr(table, "c")


@scenario
def clipping(lib):
    model, norms = model_of(lib), []
    model(lib.rand(4, 2)).square().sum().backward()
    for limit, order in (100, 2), (1.0, 2), (0.5, 1), (0.05, "inf"):
        norms.append(lib.nn.utils.clip_grad_norm_(model.parameters(), limit, order))
    lib.nn.utils.clip_grad_value_(model.parameters(), 0.02)
    vector = lib.nn.utils.parameters_to_vector(parameter.grad for parameter in model.parameters())
    lib.nn.utils.vector_to_parameters(vector * 2, model.parameters())
    return listed([*norms, *model.parameters()])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", SCENARIOS)
def test_scenario_matches_pytorch(function):
    assert function(braze) == function(torch)


def test_a_dropped_model_is_freed_without_the_collector():
    gc.disable()
    try:
        reference = weakref.ref(model_of(braze))
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "source",
    [
        "nn.Module()(1)",
        "nn.Module().missing",
        "setattr(nn.Linear(1, 1), 'weight', ones(1))",
        "nn.Module().add_module('a.b', nn.ReLU())",
        "nn.Linear(1, 1).load_state_dict({})",
        "nn.Linear(1, 1).load_state_dict(nn.Linear(2, 1).state_dict())",
        "nn.Linear(1, 1).to(lib.int64)",
        "nn.Sequential()[0]",
        "nn.Linear(2, 3)(ones(4, 5))",
        "nn.Linear(2, 3)(ones(4, 2).double())",
        "nn.Conv2d(2, 3, 3)(ones(1, 1, 5, 5))",
        "nn.Conv2d(1, 3, 3)(ones(1, 1, 2, 2))",
        "nn.Conv2d(3, 4, 1, groups=2)",
        "nn.MaxPool2d(2, padding=2)(ones(1, 4, 4))",
        "nn.BatchNorm1d(2)(ones(1, 2))",
        "nn.BatchNorm2d(2)(ones(3, 2))",
        "nn.BatchNorm1d(2)(ones(3, 4))",
        "nn.LayerNorm(3)(ones(2, 4))",
        "nn.Dropout(1.5)",
        "nn.Embedding(3, 2)(t([3])).tolist()",
        "nn.Embedding(3, 2)(t([-1])).tolist()",
        "nn.Embedding(3, 2)(ones(1))",
        "nn.EmbeddingBag(3, 2)(t([0, 1]), t([0, 9])).tolist()",
        "nn.LSTM(2, 3)(ones(4, 1, 5))",
        "nn.GRU(2, 3)(ones(4, 1, 2), ones(1, 2, 3))",
        "nn.MultiheadAttention(5, 2)",
        "F.cross_entropy(ones(2, 3), t([0, 3])).item()",
        "F.cross_entropy(ones(2, 3), t([0]))",
        "F.cross_entropy(ones(2, 3), ones(2))",
        "F.mse_loss(ones(2), ones(2), reduction='all')",
        "F.binary_cross_entropy(t([1.5]), t([1.0])).item()",
        "F.one_hot(t([4]), 3).tolist()",
        "F.pad(ones(1, 1, 2), (2, 0), 'reflect')",
        "F.interpolate(ones(1, 1, 2))",
        "F.max_unpool1d(ones(1, 1, 1), t([[[9]]]), 2).tolist()",
    ],
)
def test_errors_have_pytorchs_type(source):
    def raised(lib):
        with pytest.raises(Exception) as caught:
            eval(
                source, {"lib": lib, "nn": lib.nn, "F": lib.nn.functional, "ones": lib.ones, "t": lib.tensor}
            )
        return caught.type

    assert raised(braze) is raised(torch)


def test_what_is_unsupported_says_so():
    with pytest.raises(NotImplementedError, match="scale_grad_by_freq"):
        nn.EmbeddingBag(2, 2, scale_grad_by_freq=True)(braze.tensor([[0]]))


def test_classes_are_found_under_their_defining_modules():
    for name, kind in vars(nn).items():
        if isinstance(kind, type):
            home = getattr(torch.nn, name).__module__.split(".")[2:]
            if home[0] == "modules":
                assert getattr(getattr(nn.modules, home[1]), name) is kind
