"""What scripts do around their models: older spellings, devices, debugging aids and parametrizations."""

import copy
import multiprocessing
import random

import numpy as np
import pytest

import braze
from tests.oracle import rows
from tests.scenarios import leaf, on_both, raised

SPELLINGS = """
x.add_(2, y); t.add(x, 2, y); x.sub(2, y); x.addcmul_(0.5, y, y); x.addcdiv_(-0.1, y, y + 9)
t.addmm(2, x, 3, y, y); x.addmm_(1, -2, y, y); raised(t.add, x, y, 2); raised(t.mul, x, 2, y)
i.repeat_interleave(2, axis=0); x.chunk(2, axis=1); x.unbind(axis=1)
x[[i[0], i[1]]]; x[list(i.repeat(11))]; x[[None, 1]]; x[[np.array([0, 1]), np.array([1, 2])]]
t._foreach_add([x, y], [y, x], alpha=2); t._foreach_norm([x, y]); (t._foreach_mul_([x, y], [2, 3]), x, y)
t._foreach_addcdiv([x], [y], [y + 9], [2]); t._foreach_maximum([x], 0.5); raised(t._foreach_add, [x], [x, y])
t.layer_norm(x, (3,)); t.dropout(x, 0.5, True); t.embedding(x, i); t.cosine_similarity(x, y)
x.tensor_split(sections=2); t.hsplit(x, indices=[1]); x.swapaxes(axis0=0, axis1=1); x.sum_to_size(size=(1, 3))
t.heaviside(x, values=y); x.heaviside_(values=y); t.float_power(x, exponent=2); t.matrix_exp(input=x)
t.can_cast(from_=t.half, to=t.int8); t.promote_types(type1=t.half, type2=t.int8) == t.half
t.result_type(tensor=i, other=0.5) == t.float32; raised(x.tensor_split, sections=2, indices=[1])
t.vmap(t.dot)(x, y); x.apply_(abs)
t.svd_lowrank(t.randn(4, 6), 2)[1]; t.pca_lowrank(t.randn(6, 4), 2, niter=0)[1]
t.mps.is_available(); t.xpu.is_available(); t.cpu.is_available(); t.compiler.is_compiling()
t.compiler.disable(abs)(x); t.typename(x).partition(".")[2]; t.typename(1)
raised(t.arange, 0, 5, 0.5, dtype=t.int64); t.nn.LSTM(1, 1, bidirectional=True)._flat_weights_names
raised(t.cat, [x, None]); raised(t.stack, [[x], [y]])
t.utils.data._utils.collate.default_collate([x, y])
"""


@pytest.mark.parametrize("source", rows(SPELLINGS))
@on_both(rtol=1e-4)
def test_spellings(lib, source):
    names = {"x": lib.randn(3, 3), "y": lib.randn(3, 3), "i": lib.tensor([2, 0, 1])}
    yield eval(source, {"t": lib, "np": np, "raised": raised, **names})


@on_both
def test_a_model_built_on_the_meta_device(lib):
    with lib.device("meta"):
        model = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2))
        huge = lib.nn.Linear(1 << 20, 1 << 20)
        result = model(lib.randn(4, 3))
    yield str(huge.weight), result.shape, result.is_meta, result.is_cuda, lib.rand(2)
    yield (
        raised(result.cpu),
        raised(result.tolist),
        str(lib.ones(2).to("meta").half()).replace("braze", "torch"),
    )
    state = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2)).state_dict()
    twin = copy.deepcopy(model)
    twin.load_state_dict(state, assign=True)
    model.to_empty(device="cpu").load_state_dict(state)
    yield model(lib.eye(3)), twin(lib.eye(3))
    yield lib.nn.utils.skip_init(lib.nn.Linear, 2, 2).weight.device.type, lib.rand(2)


@on_both
def test_anomaly_detection(lib):
    x = lib.zeros(2, requires_grad=True)
    with lib.autograd.detect_anomaly():
        yield raised((x * 2).sum().backward), x.grad, raised((x.sqrt() * 0).sum().backward), x.grad
        yield lib.is_anomaly_enabled(), raised(lib.autograd.grad, (x.sqrt() * 0).sum(), x)
    yield lib.is_anomaly_enabled(), raised((x.sqrt() * 0).sum().backward), x.grad


def double_in_place(model, private):
    model.weight.data.mul_(2)
    private.mul_(2)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_shared_parameters_are_written_by_other_processes(method):
    model, private = braze.nn.Linear(2, 2), braze.ones(2)
    row, before = model.weight.detach()[1], model.weight[1].tolist()
    assert model.share_memory().weight.is_shared() and not private.is_shared()
    child = multiprocessing.get_context(method).Process(target=double_in_place, args=(model, private))
    child.start()
    child.join()
    assert (child.exitcode, row.tolist(), private.tolist()) == (0, [2 * x for x in before], [1, 1])


class Noise:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.random.rand(), random.random()


@on_both
def test_workers_seed_numpy_and_python(lib):
    yield list(lib.utils.data.DataLoader(Noise(), num_workers=2))


@pytest.mark.parametrize(
    "padding", [[[0, 0, 1], [0, 1, 1]], [[0, 0, 1], [1, 0, 0]]], ids=["trailing", "leading"]
)
@pytest.mark.parametrize("options", [{}, {"norm_first": True}], ids=str)
@on_both(atol=1e-5)
def test_what_an_encoder_leaves_at_padded_positions(lib, padding, options):
    layer = lib.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True, **options)
    encoder, x = lib.nn.TransformerEncoder(layer, 1).eval(), lib.randn(2, 3, 4)
    for tracked in (False, True):
        with lib.set_grad_enabled(tracked):
            result = encoder(x, src_key_padding_mask=lib.tensor(padding).bool())
        yield result


@on_both
def test_adaptive_softmax(lib):
    layer, x = lib.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [2, 5, 7], 2.0), lib.randn(4, 8)
    result = layer(x, lib.tensor([0, 9, 3, 2]))
    result.loss.backward()
    yield result, [p.grad for p in layer.parameters()], layer.log_prob(x), layer.predict(x), repr(layer)
    yield raised(layer, x, lib.tensor([0, 10, 3, 2])), raised(type(layer), 8, 10, [5, 2])


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
@on_both(rtol=1e-4)
def test_normalising_parametrizations(lib, name):
    layer = getattr(lib.nn.utils.parametrizations, name)(lib.nn.Linear(3, 2))
    layer(lib.ones(3)).sum().backward()
    yield repr(layer), layer.state_dict(), [p.grad for p in layer.parameters()]
    twin = copy.deepcopy(layer)
    yield twin.weight, lib.nn.utils.parametrize.remove_parametrizations(layer, "weight").state_dict()


@on_both
def test_own_parametrizations(lib):
    class Scaled(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.calls = lib.nn.Parameter(leaf(lib, 1)), 0

        def forward(self, x):
            self.calls += 1
            return x * self.scale

        def right_inverse(self, x):
            return x / self.scale

    parametrize, layer, step = lib.nn.utils.parametrize, lib.nn.Linear(2, 2), Scaled()
    original = layer.weight
    parametrize.register_parametrization(layer, "weight", step)
    parametrize.register_parametrization(layer, "weight", Scaled())
    yield raised(parametrize.register_parametrization, layer, "bias", lib.nn.Unflatten(0, (1, 2))), layer.bias
    layer.weight, step.calls = lib.eye(2), 0
    with parametrize.cached():
        yield layer.weight, layer(lib.ones(2)), step.calls, layer.state_dict()
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    yield layer.weight is original, layer.weight, repr(layer), parametrize.is_parametrized(layer)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 0.5}], ids=str)
@on_both(atol=1e-5)
def test_attention_follows_the_strides_of_its_query(lib, options):
    x = leaf(lib, 2, 5, 18)
    query, key, value = (part.view(2, 5, 3, 2).transpose(1, 2) for part in x.split(6, -1))
    result = lib.nn.functional.scaled_dot_product_attention(query, key, value, **options)
    yield result, result.stride(), raised(result.transpose(1, 2).view, 2, 5, 6)
    yield lib.autograd.grad(result.square().sum(), x)


@on_both
def test_an_ensemble(lib):
    models, x = [lib.nn.Linear(3, 2) for _ in range(2)], lib.randn(4, 3)
    state = lib.func.stack_module_state(models)
    base = copy.deepcopy(models[0]).to("meta")
    yield state, lib.vmap(lambda *own: lib.func.functional_call(base, own, (x,)))(*state)


@on_both
def test_margin_ranking_wraps_as_its_integers_do(lib):
    a, b = lib.tensor([[1, 5], [4, 2]], dtype=lib.uint8)
    yield lib.nn.functional.margin_ranking_loss(a, b, a, 1.0, reduction="none")


def test_the_older_profiler():
    older = braze.autograd.profiler
    with older.profile(False) as off, older.profile() as on, older.record_function("region"):
        braze.ones(3).exp().tolist()
    assert off is None
    assert "region" in str(on) and "region" in on.key_averages().table()
