"""A module's tables are its only state: what programs put in them is what runs, prints and is saved."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch

import braze
from tests.scenarios import leaf, on_both, raised
from tests.test_serialization import DIRECTIONS

CLOSE = {"rtol": 2e-4, "atol": 2e-5}
WRITES = {
    "item": lambda table, name, value: table.__setitem__(name, value),
    "update": lambda table, name, value: table.update({name: value}),
    "union": lambda table, name, value: table.__ior__({name: value}),
    "default": lambda table, name, value: (table.pop(name), table.setdefault(name, value)),
    "unbound": dict.__setitem__,
}


def small_model(lib):
    return lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.Tanh(), lib.nn.Linear(3, 1))


def double_output(module, arguments, output):
    return output * 2


# Members


@pytest.mark.parametrize("write", WRITES)
@on_both
def test_a_write_to_a_table_is_seen_by_forward(lib, write):
    layer, x = lib.nn.BatchNorm1d(2).eval(), leaf(lib, 3, 2)
    model = lib.nn.Module()
    model.child = layer
    yield layer(x)
    WRITES[write](layer._parameters, "weight", lib.tensor([2.0, 3.0]))
    WRITES[write](layer._buffers, "running_mean", lib.ones(2))
    WRITES[write](model._modules, "child", lib.nn.Sequential(layer))
    yield model.child(x), dict(model.state_dict()), repr(model)
    layer._parameters.popitem()
    yield hasattr(layer, "bias"), "weight" in vars(layer), "weight" in dir(layer), "bias" in dir(layer)
    yield hasattr(type(layer), "weight"), raised(layer, x)


@on_both
def test_a_clone_through_the_tables_leaves_the_original_alone(lib):
    def cloned(module):
        twin = module.__new__(type(module))
        twin.__dict__ = module.__dict__.copy()
        twin._parameters = {name: x * 2 for name, x in module._parameters.items()}
        twin._modules = {name: cloned(child) for name, child in module._modules.items()}
        return twin

    model, x = small_model(lib), lib.ones(1, 2)
    cloned(model)(x).sum().backward()
    yield model(x), [parameter.grad for parameter in model.parameters()]


@on_both
def test_modules_that_share_their_tables_share_their_members(lib):
    layer, x = lib.nn.Linear(2, 1), lib.ones(2)
    adopter = lib.nn.Linear.__new__(lib.nn.Linear)
    vars(adopter).update(vars(layer))
    shallow = copy.copy(layer)
    adopter.weight = lib.nn.Parameter(lib.tensor([[1.0, 2.0]]))
    shallow.load_state_dict({"bias": lib.tensor([0.5])}, strict=False, assign=True)
    yield layer(x), adopter(x), shallow(x)


@on_both
def test_attributes_are_looked_up_in_pytorchs_order(lib):
    class Doubling(lib.nn.Linear):
        def __getattr__(self, name):
            found = super().__getattr__(name)
            return found * 2 if name == "weight" else found

    class Unbiased:
        bias = property(lambda self: None)

    class Mixed(lib.nn.Linear, Unbiased):
        pass

    layer, x = lib.nn.Linear(2, 1), lib.ones(2)
    yield Doubling(2, 1)(x)
    vars(layer)["weight"] = lib.ones(1, 2)
    yield layer(x), dict(layer.state_dict())
    layer.__class__ = Mixed
    yield layer(x)
    with pytest.MonkeyPatch.context() as patch:
        layer = lib.nn.BatchNorm1d(2).eval()
        for name in "bias", "running_mean":
            patch.setattr(type(layer), name, property(lambda module: lib.full((2,), 5.0)), raising=False)
            yield layer(lib.ones(3, 2))
    original = lib.nn.Module.__getattr__
    with pytest.MonkeyPatch.context() as patch:
        layer = lib.nn.Linear(2, 1)
        patch.setattr(lib.nn.Module, "__getattr__", lambda module, name: original(module, name) + 1)
        yield layer(x)


@on_both
def test_a_member_may_change_its_kind(lib):
    module = lib.nn.Module()
    module.register_buffer("x", lib.ones(1), persistent=False)
    module.x = lib.nn.Parameter(lib.zeros(1))
    yield dict(module.state_dict()), list(module._buffers), raised(setattr, module, "x", lib.nn.ReLU())
    module.y = lib.nn.ReLU()
    module.y = lib.nn.Parameter(lib.ones(2))
    yield list(module._modules), list(module._parameters)


@on_both
def test_a_proxy_with_no_tables_can_be_called(lib):
    class Proxy(lib.nn.Module):
        def __init__(self, inner):
            vars(self)["inner"] = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def forward(self, x):
            return self.inner.forward(x) + 1

    class Forgetful(lib.nn.Identity):
        def __init__(self):
            pass

    layer = lib.nn.Linear(2, 1)
    layer.register_forward_hook(double_output)
    yield Proxy(layer)(lib.ones(2)), raised(Forgetful(), 1)


@on_both
def test_a_subclass_may_wrap_the_call(lib):
    class Counting(lib.nn.Identity):
        def _call_impl(self, x):
            return super()._call_impl(x) + 1

    layer = Counting()
    layer.register_forward_hook(double_output)
    yield layer(3), layer._wrapped_call_impl(3)
    layer = lib.nn.Identity()
    for holder in lib.nn.Module, layer:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(holder, "_call_impl", lambda *given: len(given))
            yield layer(5)


@on_both
def test_assigning_a_buffer_goes_through_register_buffer(lib):
    class Doubling(lib.nn.Module):
        def register_buffer(self, name, tensor, persistent=True):
            super().register_buffer(name, tensor * 2, persistent)

    module = Doubling()
    for name in "kept", "scratch":
        module.register_buffer(name, lib.ones(1), persistent=name == "kept")
        setattr(module, name, lib.full((1,), 3.0))
    yield dict(module.named_buffers()), list(module.state_dict())


@on_both
def test_containers_edit_their_tables_as_pytorchs_do(lib):
    for container in lib.nn.Sequential(lib.nn.ReLU()), lib.nn.ModuleList([lib.nn.ReLU()]):
        shallow = copy.copy(container)
        container.insert(0, lib.nn.Tanh())
        yield repr(shallow)
        del container[1]
        yield repr(shallow), repr(container), type(container._modules).__name__


@on_both
def test_conversion_keeps_identities_except_to_and_from_meta(lib):
    layer = lib.nn.Linear(2, 1)
    layer(lib.ones(2)).backward()
    weight, gradient = layer.weight, layer.weight.grad
    layer.double()
    yield layer.weight is weight, layer.weight.grad is gradient, weight, gradient
    layer.to("meta")
    yield layer.weight is weight, layer.weight.is_meta, layer.weight.grad.is_meta, weight, gradient
    weight = layer.weight
    yield layer.to_empty(device="cpu").weight is weight, weight.is_meta, layer.weight.requires_grad


@on_both
def test_a_recurrent_layer_follows_its_weights(lib):
    layer, x = lib.nn.GRU(2, 2), leaf(lib, 3, 2)
    layer.weight_hh_l0 = lib.nn.Parameter(lib.ones(6, 2))
    yield layer._flat_weights, layer(x)
    layer._parameters["bias_ih_l0"] = lib.zeros(6)
    yield layer(x), copy.deepcopy(layer)(x), layer.double()(x.double())


@on_both(**CLOSE)
def test_a_model_built_on_meta_takes_weights(lib):
    def build():
        return lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3), lib.nn.LSTM(3, 2))

    source, x = build(), leaf(lib, 4, 2)
    with lib.device("meta"):
        copied, assigned = build(), build()
    copied.to_empty(device="cpu").load_state_dict(source.state_dict())
    assigned.load_state_dict(source.state_dict(), assign=True)
    yield copied(x), assigned(x), source[1].num_batches_tracked


@on_both(**CLOSE)
def test_a_lazy_layer_takes_its_shape_from_a_state_dict(lib):
    layer = lib.nn.LazyLinear(3)
    layer.load_state_dict(lib.nn.Linear(2, 3).state_dict())
    yield layer(lib.ones(2)), type(layer).__name__, sorted(vars(layer)), len(layer._forward_pre_hooks)


@on_both(**CLOSE)
def test_an_encoder_leaves_zeros_at_padding_in_inference(lib):
    encoder = lib.nn.TransformerEncoder(lib.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = lib.arange(5) >= lib.tensor([[5], [2], [3]])
    with lib.no_grad():
        yield encoder(lib.randn(3, 5, 8), src_key_padding_mask=padding)


# Hooks


@pytest.mark.parametrize("everywhere", [False, True])
@on_both
def test_hooks_put_straight_in_the_tables_run(lib, everywhere):
    layer, x = lib.nn.Linear(2, 1), leaf(lib, 2)
    holder, prefix = (lib.nn.modules.module, "_global") if everywhere else (layer, "")
    hooks = {
        "_forward_pre_hooks": lambda module, arguments: arguments[0] + 1,
        "_forward_hooks": double_output,
        "_backward_pre_hooks": lambda module, grad_output: (grad_output[0] * 3,),
        "_backward_hooks": lambda module, grad_input, grad_output: (grad_input[0] + 1,),
    }
    for name, hook in hooks.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(holder, prefix + "_is_full_backward_hook", True)
            patch.setitem(getattr(holder, prefix + name), "key", hook)
            output = layer(x)
        yield output, lib.autograd.grad(output, x), layer(x)


@on_both
def test_tables_may_be_carried_over_and_replaced(lib):
    first, second, x = lib.nn.ReLU(), lib.nn.LeakyReLU(0.5), lib.tensor([-1.0, 2.0])
    handle = first.register_forward_hook(double_output)
    second._forward_hooks = first._forward_hooks
    yield second(x), list(second._forward_hooks) == [handle.id], type(handle.id).__name__
    handle.remove()
    yield second(x)


@on_both
def test_options_are_kept_in_pytorchs_tables(lib):
    layer, seen = lib.nn.Linear(2, 1), []
    handles = [
        layer.register_forward_pre_hook(lambda *given: seen.append(len(given)), with_kwargs=True),
        layer.register_forward_hook(
            lambda *given: seen.append(len(given)), with_kwargs=True, always_call=True
        ),
        layer.register_forward_hook(lambda *given: seen.append("first"), prepend=True),
    ]
    layer(lib.ones(2))
    yield raised(layer, lib.ones(3)), seen
    for handle in handles:
        yield {name: len(table) for name, table in vars(layer).items() if "_hooks" in name}
        handle.remove()


@on_both
def test_a_handle_serves_a_programs_own_tables(lib):
    hooks, marks = copy.copy(lib.nn.Module()._forward_hooks), copy.copy(lib.nn.Module()._forward_hooks)
    with lib.utils.hooks.RemovableHandle(hooks, extra_dict=marks) as handle:
        hooks[handle.id] = marks[handle.id] = True
        yield handle.hooks_dict_ref() is hooks, lib.utils.hooks.RemovableHandle.next_id - handle.id
    yield len(hooks), len(marks)


def test_a_handle_does_not_keep_hooks_alive():
    layer, captured = braze.nn.Linear(1, 1), braze.ones(1)
    handle = layer.register_forward_hook(lambda *given, captured=captured: None)
    layer.register_load_state_dict_pre_hook(double_output)
    references = [weakref.ref(layer), weakref.ref(captured)]
    gc.disable()
    try:
        del layer, captured
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    handle.remove()


def fill_bias(module, state, prefix, *rest):
    state[prefix + "bias"] = module.bias.detach() * 0 + 7


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_hooks_and_their_handles_cross(writer, reader):
    layer, file = writer.nn.Linear(2, 1), io.BytesIO()
    layer.handle = layer.register_forward_hook(double_output, always_call=True)
    layer.register_load_state_dict_pre_hook(fill_bias)
    writer.save(layer, file)
    file.seek(0)
    loaded = reader.load(file, weights_only=False)
    loaded.load_state_dict({"weight": reader.ones(1, 2)})
    loaded.register_forward_hook(double_output)
    assert loaded(reader.ones(2)).item() == 36
    loaded.handle.remove()
    assert loaded(reader.ones(2)).item() == 18
    assert not loaded._forward_hooks_always_called


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
@on_both
def test_a_copy_keeps_ties_and_has_hooks_of_its_own(lib, duplicate):
    model = lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    twin, handle = duplicate((model, model[1].register_forward_hook(double_output)))
    yield twin[0].weight is twin[1].weight, twin(lib.ones(2))
    handle.remove()
    yield twin(lib.ones(2)), model(lib.ones(2))


@on_both
def test_state_dict_hooks(lib):
    layer = lib.nn.Linear(1, 1)
    layer._register_state_dict_hook(lambda module, state, *rest: {"only": state["bias"]})
    layer._register_load_state_dict_pre_hook(
        lambda state, prefix, *rest: state.update(bias=state.pop("only"))
    )
    yield layer.state_dict(), list(layer.load_state_dict(layer.state_dict(), strict=False))
    layer.register_state_dict_post_hook(lambda *given: {})
    yield raised(layer.state_dict), raised(layer.get_extra_state)


@pytest.mark.parametrize("kind", ["parameter", "buffer", "module"])
@on_both
def test_registration_hooks_see_and_replace_members(lib, kind):
    def replace(module, name, member):
        seen.append(name)
        return replacement

    seen, model = [], lib.nn.Module()
    replacement = lib.nn.Tanh() if kind == "module" else lib.nn.Parameter(lib.full((1,), 5.0))
    with getattr(lib.nn.modules.module, f"register_module_{kind}_registration_hook")(replace):
        model.weight = lib.nn.Parameter(lib.ones(1))
        model.register_parameter("absent", None)
        model.register_buffer("count", lib.ones(1))
        model.count = lib.zeros(1)
        model.child = lib.nn.ReLU()
    yield seen, dict(model.state_dict()), repr(model)


OLDER_HOOKS = {
    "Linear(3, 2)": (4, 3),
    "Linear(3, 4)": (2, 4, 3),
    "Linear(3, 5)": (3,),
    "Linear(3, 2, bias=False)": (4, 3),
    "Conv2d(1, 2, 2)": (2, 1, 3, 3),
    "Conv2d(1, 2, 2, bias=False)": (2, 1, 3, 3),
    "Conv1d(2, 2, 2)": (2, 4),
    "ConvTranspose2d(1, 2, 2)": (2, 1, 3, 3),
    "BatchNorm2d(2)": (3, 2, 2, 2),
    "BatchNorm1d(2).eval()": (3, 2),
    "LayerNorm(3)": (2, 3),
    "GroupNorm(1, 2)": (2, 2, 3),
    "MaxPool2d(2)": (1, 1, 4, 4),
    "AvgPool2d(2)": (1, 1, 4, 4),
    "Dropout()": (2, 3),
    "Flatten()": (2, 3, 2),
    "ReLU()": (2, 3),
    "Softmax(1)": (2, 3),
    "Sequential(Tanh(), Sigmoid())": (2, 3),
    "Sequential(Linear(3, 3), ReLU(inplace=True))": (2, 3),
}


@pytest.mark.parametrize("source", OLDER_HOOKS)
@on_both(**CLOSE)
def test_the_older_backward_hook_sees_the_last_operation(lib, source):
    def hook(module, grad_input, grad_output):
        seen.append((grad_input, grad_output[0]))
        return tuple(None if x is None else x * (at + 2) for at, x in enumerate(grad_input))

    layer, x, seen = eval(source, dict(vars(lib.nn))), leaf(lib, *OLDER_HOOKS[source]), []
    layer.register_backward_hook(hook)
    layer(x - 1).sin().sum().backward()
    yield seen, x.grad, [parameter.grad for parameter in layer.parameters()]
    yield raised(layer.register_full_backward_hook, hook)


@on_both
def test_the_older_backward_hook_on_an_embedding(lib):
    layer, seen = lib.nn.Embedding(3, 2), []
    layer.register_backward_hook(lambda module, *gradients: seen.append(gradients))
    layer(lib.tensor([1, 1, 2])).sum().backward()
    yield seen


@on_both
def test_hooks_on_a_gradient_node(lib):
    x, y, seen = leaf(lib, 2), leaf(lib, 2, seed=1), []
    product = x * y
    product.grad_fn.register_prehook(lambda grad_outputs: (grad_outputs[0] * 2,))
    handle = product.grad_fn.register_hook(lambda inputs, outputs: seen.append((inputs, outputs)))
    yield lib.autograd.grad(product.sum(), (x, y), retain_graph=True), list(seen)
    handle.remove()
    (first,) = lib.autograd.grad(product.sum(), x, create_graph=True)
    yield lib.autograd.grad(first.sum(), y), len(seen)


# Wrappers and functional use


@on_both
def test_functional_call_returns_what_the_module_assigns(lib):
    class Centre(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", lib.zeros(2))
            self.plain = lib.ones(2)

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x.mean(0)
            return (x - self.mean) * self.plain

    model, x = lib.nn.Sequential(Centre()), leaf(lib, 3, 2).detach()
    state = {"0.mean": lib.zeros(2), "0.plain": lib.full((2,), 3.0)}
    for given in state, state, (state, {}):
        yield lib.func.functional_call(model, given, x), state, model[0].mean, model[0].plain
    yield raised(lib.func.functional_call, model, state, lib.ones(3, 3)), model[0].mean


@on_both(**CLOSE)
def test_functional_call_reaches_recurrent_and_parametrized_weights(lib):
    x = leaf(lib, 3, 2)
    for layer in lib.nn.GRU(2, 2), lib.nn.utils.parametrizations.weight_norm(lib.nn.Linear(2, 2)):
        state = {name: parameter.detach() + 1 for name, parameter in layer.named_parameters()}
        yield lib.func.functional_call(layer, state, x), layer(x)


@on_both
def test_a_compiled_module_wraps_the_original(lib):
    model, x = small_model(lib), lib.ones(2)
    model.register_forward_hook(double_output)
    compiled = lib.compile(model, backend="eager")
    yield type(compiled).__name__, compiled._orig_mod is model, list(compiled.state_dict()), repr(compiled)
    compiled.note = "kept by the original"
    compiled.eval()
    yield model.note, model.training, compiled.training, len(compiled), compiled(x)
    compiled.load_state_dict({name: x * 2 for name, x in compiled.state_dict().items()})
    yield model(x), raised(compiled.load_state_dict, model.state_dict())
    twin = copy.deepcopy(compiled)
    yield twin._orig_mod is model, list(twin.state_dict()), twin(x)
    yield type(lib.compile(backend="eager")(model)).__name__, lib.compile(model, disable=True) is model
    model.compile(backend="eager")
    yield list(model.state_dict())


def test_a_compiled_module_is_saved_for_pytorch():
    compiled, file = braze.compile(small_model(braze)), io.BytesIO()
    braze.save(compiled, file)
    for reader in braze, torch:
        file.seek(0)
        assert list(reader.load(file, weights_only=False).state_dict()) == list(compiled.state_dict())


# Recurrent state under autocast


@pytest.mark.parametrize("given", [None, "float32", "bfloat16"])
@pytest.mark.parametrize("fed", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell", "RNN", "GRU"])
@on_both(rtol=2e-2, atol=2e-2)  # Of bfloat16.
def test_recurrent_dtypes_under_autocast(lib, name, fed, given):
    layer, x = getattr(lib.nn, name)(2, 3), leaf(lib, 4, 2, dtype=getattr(lib, fed))
    state = given and leaf(lib, 4 if "Cell" in name else 1, 3, dtype=getattr(lib, given))
    with lib.autocast("cpu", dtype=lib.bfloat16):
        yield layer(x, (state, state) if given and "LSTM" in name else state)


@pytest.mark.parametrize("kind", ["plain", "projected", "packed"])
@on_both(rtol=2e-2, atol=2e-2)  # Of bfloat16.
def test_lstm_dtypes_under_autocast(lib, kind):
    if kind == "plain" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("PyTorch's LSTM needs oneDNN's bfloat16")
    layer, x = lib.nn.LSTM(2, 3, 2, proj_size=2 if kind == "projected" else 0), leaf(lib, 4, 2, 2)
    with lib.autocast("cpu", dtype=lib.bfloat16):
        output, states = layer(lib.nn.utils.rnn.pack_padded_sequence(x, [4, 2]) if kind == "packed" else x)
    yield output.data, states


@on_both
def test_a_closed_gate_keeps_a_float32_state_under_autocast(lib):
    cell = lib.nn.GRUCell(2, 3)
    with lib.no_grad(), lib.autocast("cpu", dtype=lib.bfloat16):
        cell.bias_ih[3:6] = 30.0
        cell.weight_hh.zero_()
        yield cell(lib.ones(1, 2), lib.tensor([[1.001, 300.7, -0.1234]]))
