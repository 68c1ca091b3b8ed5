"""Pruning, and the other tools that rewrite a trained model's weights, do what PyTorch's do."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.utils.prune

import braze
from tests.oracle import rows
from tests.scenarios import assert_same, leaf, on_both, plain, raised

PRUNINGS = rows("""
    identity(m, 'weight'); custom_from_mask(m, 'weight', scores > 0)
    random_unstructured(m, 'weight', 0.3); random_unstructured(m, 'bias', 2)
    random_unstructured(m, 'bias', 0)
    l1_unstructured(m, 'weight', 7); l1_unstructured(m, 'bias', 0.5); l1_unstructured(m, 'weight', 1.0)
    l1_unstructured(m, 'weight', 0.25, scores); l1_unstructured(m, 'weight', 0, scores.double())
    random_structured(m, 'weight', 2, 0); random_structured(m, 'weight', 0.4, -2)
    random_structured(m, 'weight', 0.0, 1); ln_structured(m, 'weight', 0.5, 2, 0)
    ln_structured(m, 'weight', 1, 1, -1, scores); ln_structured(m, 'weight', 1, float('-inf'), 1)
    ln_structured(m, 'weight', 2, 'fro', 0, scores.double()); ln_structured(m, 'weight', 2, 'nuc', 0)
    global_unstructured(both, L1Unstructured, amount=0.2)
    global_unstructured(both, RandomUnstructured, amount=9)
    global_unstructured(both, L1Unstructured, {(m, 'weight'): scores}, amount=11)
""")
REFUSED = rows("""
    l1_unstructured(m, 'weight', -1); l1_unstructured(m, 'weight', 1.5); l1_unstructured(m, 'weight', 73)
    l1_unstructured(m, 'weight', '1'); l1_unstructured(m, 'weight', scores.sum()); identity(m, 'absent')
    l1_unstructured(m, 'weight', float('nan')); l1_unstructured(m, 'weight', 1, scores[0]); identity(m, 'stride')
    random_structured(m, 'bias', 1, 0); random_structured(m, 'weight', 1, 3); random_structured(m, 'weight', 7, 0)
    ln_structured(m, 'weight', 1, 2, -4); ln_structured(m, 'weight', 1, 'other', 0); remove(m, 'weight')
    custom_from_mask(m, 'weight', scores[0]); global_unstructured(3, L1Unstructured, amount=1)
    global_unstructured(both, LnStructured, amount=1, n=2); global_unstructured(both, L1Unstructured, [], amount=1)
    global_unstructured(both, L1Unstructured); global_unstructured([], L1Unstructured, amount=1)
    global_unstructured(both, L1Unstructured, {(m, 'weight'): scores[0]}, amount=1); BasePruningMethod()
    L1Unstructured(1).prune(scores, importance_scores=scores[0]); PruningContainer().add_pruning_method(3)
    identity(t.nn.BatchNorm1d(2), 'running_mean'); identity(t.nn.Linear(2, 2, False), 'bias')
    PruningContainer(Identity.apply(t.nn.Linear(2, 2), 'bias')).add_pruning_method(Identity.apply(t.nn.PReLU(), 'weight'))
""")  # noqa: E501


def setting(lib):
    layer = lib.nn.Conv1d(4, 6, 3)
    names = {"t": lib, "m": layer, "scores": leaf(lib, 6, 4, 3).detach() - 1}
    return layer, vars(lib.nn.utils.prune) | names | {"both": [(layer, "weight"), (layer, "bias")]}


def described(hook):
    members = {name: value for name, value in vars(hook).items() if name != "_pruning_methods"}
    return type(hook).__name__, members, [described(part) for part in getattr(hook, "_pruning_methods", ())]


def observed(layer):
    hooks = [described(hook) for hook in layer._forward_pre_hooks.values()]
    return list(layer.state_dict().items()), layer.weight, layer.bias, hooks


@pytest.mark.parametrize("source", PRUNINGS)
@on_both
def test_pruning_once_again_and_for_good(lib, source):
    (layer, names), prune = setting(lib), lib.nn.utils.prune
    weight = layer.weight
    yield prune.is_pruned(layer)
    for _ in range(3):
        yield eval(source, names) is layer, observed(layer), lib.rand(1)
    yield prune.is_pruned(lib.nn.Sequential(layer))
    for hook in list(layer._forward_pre_hooks.values()):
        prune.remove(layer, hook._tensor_name)
    yield observed(layer), layer.weight is weight, prune.is_pruned(layer)


@on_both
def test_different_methods_on_one_tensor(lib):
    layer, names = setting(lib)
    for source in rows("""
        l1_unstructured(m, 'weight', 5); random_structured(m, 'weight', 1, 0)
        ln_structured(m, 'weight', 1, 2, 1)
        global_unstructured(both, L1Unstructured, amount=0.5); random_unstructured(m, 'weight', 0.2)
    """):
        eval(source, names)
        yield observed(layer)
    container = list(layer._forward_pre_hooks.values())[-1]
    yield len(container), described(container[1]), [described(method) for method in container]


@pytest.mark.parametrize("source", REFUSED)
@on_both
def test_a_refused_request(lib, source):
    layer, names = setting(lib)
    assert (error := raised(eval, source, names))
    yield error, dict(layer.state_dict()), lib.nn.utils.prune.is_pruned(layer)


def test_a_refused_second_request_keeps_the_first():
    layer = braze.nn.utils.prune.l1_unstructured(braze.nn.Linear(2, 2), "weight", 3)
    before = plain(observed(layer))
    assert raised(braze.nn.utils.prune.l1_unstructured, layer, "weight", 2) == "ValueError"
    assert_same(plain(observed(layer)), before, "the layer")


@on_both
def test_training_and_copying_a_pruned_layer(lib):
    prune, layer, x = lib.nn.utils.prune, lib.nn.Linear(4, 3), leaf(lib, 5, 4)
    optimizer = lib.optim.SGD(layer.parameters(), 0.1)
    prune.ln_structured(prune.l1_unstructured(layer, "weight", 4), "weight", 1, 2, 0)
    for _ in range(3):
        optimizer.zero_grad()
        layer(x).square().mean().backward()
        optimizer.step()
        yield observed(layer), layer.weight_orig.grad
    other = prune.identity(lib.nn.Linear(4, 3), "weight")
    other.load_state_dict(layer.state_dict())
    yield other(x), raised(copy.deepcopy, layer), observed(pickle.loads(pickle.dumps(layer)))
    with lib.no_grad():
        layer(x)
    yield copy.deepcopy(layer).double()(x.double())


@pytest.mark.parametrize("kind", ["unstructured", "structured", "global", "other"])
@on_both
def test_a_method_of_the_user(lib, kind):
    class EveryOther(lib.nn.utils.prune.BasePruningMethod):
        PRUNING_TYPE, dim = kind, 0

        def compute_mask(self, t, default_mask):
            mask = default_mask.clone()
            mask[::2] = 0
            return mask

    layer = lib.nn.Linear(3, 4)
    for _ in range(2):
        yield raised(EveryOther.apply, layer, "weight"), layer.weight_mask
    x = leaf(lib, 4, 3)
    yield EveryOther().prune(x), lib.nn.utils.prune.L1Unstructured(3).prune(x, (x > 1).float(), 1 / x)


@pytest.mark.parametrize(("writer", "reader"), [(torch, braze), (braze, torch)])
def test_a_pruned_layer_in_the_other_library(writer, reader):
    (layer, names), file = setting(writer), io.BytesIO()
    for source in PRUNINGS[:3] + PRUNINGS[10:14]:
        eval(source, names)
    writer.save(layer, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(plain(loaded(leaf(reader, 4, 5))), plain(layer(leaf(writer, 4, 5))), "the output")
    assert_same(plain(observed(loaded)), plain(observed(layer)), "the layer")


def test_a_script_imports_pruning_from_torch(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import pickle, torch.nn.utils.prune, torch.nn.utils.fusion, torch.nn.utils.memory_format\n"
        "import braze\n"
        "assert torch.nn.utils.prune.Identity is braze.nn.utils.prune.Identity\n"
        "assert b'torch.nn.utils.prune' in pickle.dumps(torch.nn.utils.prune.L1Unstructured(1))\n"
    )
    subprocess.run([sys.executable, "-m", "braze", "run", script], check=True)


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("name", ["Linear", "Conv1d", "ConvTranspose2d"])
@on_both
def test_fusing_a_batch_norm(lib, name, bias, affine):
    utils, sizes = lib.nn.utils, (3, 4) if name == "Linear" else (3, 4, 2)
    layer, norm = getattr(lib.nn, name)(*sizes, bias=bias), lib.nn.BatchNorm1d(4, 0.1, affine=affine)
    for tensor in [*norm.parameters(), norm.running_mean, norm.running_var]:
        lib.nn.init.uniform_(tensor, 0.5, 2)

    def fuse(norm):
        if name == "Linear":
            return utils.fuse_linear_bn_eval(layer, norm)
        return utils.fuse_conv_bn_eval(layer, norm, "Transpose" in name)

    yield raised(fuse, norm), raised(fuse, norm.eval())
    layer.eval()
    yield raised(fuse, lib.nn.BatchNorm1d(4, track_running_stats=False).eval())
    yield raised(fuse, lib.nn.BatchNorm1d(5).eval()), raised(fuse, norm)
    if affine or name != "Linear":
        yield list(fuse(norm).parameters()), list(layer.parameters()), repr(fuse(norm))
        yield list(fuse(lib.nn.BatchNorm1d(1).eval()).parameters())
        layer.half().requires_grad_(False)
        yield list(fuse(norm).parameters())


@pytest.mark.parametrize(
    "layout", ["channels_last", "channels_last_3d", "contiguous_format", "preserve_format"]
)
@pytest.mark.parametrize("dimensions", [2, 3])
@on_both
def test_converting_the_memory_format_of_weights(lib, dimensions, layout):
    nn = lib.nn
    inner = nn.Sequential(nn.ConvTranspose2d(2, 3, 1), nn.ConvTranspose3d(2, 3, 2), nn.Linear(2, 2))
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Conv3d(1, 3, 2), inner)
    parameters = list(model.parameters())
    convert = getattr(nn.utils, f"convert_conv{dimensions}d_weight_memory_format")
    yield raised(convert, model, getattr(lib, layout)), parameters, [p.stride() for p in parameters]
    yield convert(model, lib.contiguous_format) is model, [p.stride() for p in parameters]
