"""Whole objects cross between PyTorch's files and braze's, and then behave the same."""

import copy
import functools
import inspect
import io
import pickle
import subprocess
import sys

import pytest
import torch

import braze
from tests.scenarios import assert_same, leaf, plain
from tests.test_optim import OPTIMIZERS, SCHEDULES, problem, train
from tests.test_serialization import DIRECTIONS, contents, summary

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


def described(item):
    """Return what an object holds, in terms that are the same for both libraries."""
    if isinstance(item, (torch.Tensor, braze.Tensor)):
        return type(item).__name__, str(item.dtype)[6:], item.shape, item.requires_grad
    if isinstance(item, dict):
        return {str(described(key)): described(value) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return [described(value) for value in item]
    if isinstance(item, functools.partial):
        return described([item.func, item.args])
    if inspect.isfunction(item):
        return item.__qualname__
    if hasattr(item, "__dict__"):
        return type(item).__module__[6:], type(item).__name__, described(vars(item))
    return round(item, 12) if isinstance(item, float) else item


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_whole_optimizers(name, options, writer, reader):
    original, native = problem(writer, name, options), problem(reader, name, options)
    train(*original, 3)
    train(*native, 3)
    loaded = crossed(original, writer, reader)
    assert described(loaded) == described(copy.deepcopy(native))
    train(*loaded, 3)
    train(*native, 3)
    assert_same(plain([loaded[0], loaded[1].state_dict()]), plain([native[0], native[1].state_dict()]), name)


def test_lbfgs_keeps_the_same_state():
    states = []
    for lib in torch, braze:
        weight = leaf(lib, 3)
        optimizer = lib.optim.LBFGS([weight], max_iter=3, history_size=4)

        def closure(weight=weight):
            loss = weight.cosh().sum()
            weight.grad = weight.detach().sinh()
            return loss

        optimizer.step(closure)
        states.append(plain(dict(sorted(optimizer.state[weight].items()))))
    assert_same(states[1], states[0], "state")


def halved(epoch):
    return 0.5


WHOLE_SCHEDULES = SCHEDULES | {
    "lambda": lambda s, o: s.LambdaLR(o, halved),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, halved),
    "cyclic_custom": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, scale_fn=halved, cycle_momentum=False),
    "averaging": lambda s, o: sys.modules[s.__package__].swa_utils.SWALR(o, 0.5, 8),
}


@pytest.mark.filterwarnings("ignore:.*optimizer.step")
@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize("kind", WHOLE_SCHEDULES)
def test_whole_schedulers(kind, writer, reader):
    def advanced(scheduler):
        for _ in range(4):
            scheduler.optimizer.step()
            scheduler.step(*[1.0] * (kind == "plateau"))
        return scheduler

    original, native = (
        advanced(WHOLE_SCHEDULES[kind](lib.optim.lr_scheduler, problem(lib, "Adam", {})[1]))
        for lib in (writer, reader)
    )
    loaded = advanced(crossed(original, writer, reader))
    assert described(copy.deepcopy(loaded)) == described(copy.deepcopy(advanced(native)))
    assert described(loaded.state_dict()) == described(native.state_dict())


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("path", ["amp", "cpu.amp"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_gradient_scaler(path, enabled, writer, reader):
    def stepped(scaler, lib):
        weight = leaf(lib, 3)
        for _ in range(2):
            scaler.scale(weight.sum()).backward()
            scaler.step(lib.optim.SGD([weight]))
            scaler.update()
        return scaler

    device = ["cpu"] * (path == "amp")
    scaler = stepped(
        member(writer, path).GradScaler(*device, 8.0, growth_interval=3, enabled=enabled), writer
    )
    loaded = crossed(scaler, writer, reader)
    assert type(loaded) is member(reader, path).GradScaler
    assert stepped(loaded, reader).state_dict() == stepped(scaler, writer).state_dict()
    assert loaded.get_scale() == (16 if enabled else 1)


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_a_generator(writer, reader):
    generator = writer.Generator().manual_seed(2**63 + 5)
    writer.randn(3, generator=generator, dtype=writer.float64)
    loaded = crossed(generator, writer, reader)
    assert loaded.initial_seed() == 2**63 + 5
    drawn = reader.randn(5, generator=loaded, dtype=reader.float64).tolist()
    assert drawn == pytest.approx(
        writer.randn(5, generator=generator, dtype=writer.float64).tolist(), rel=1e-12
    )


def small_objects(lib):
    x, tagged, parameter = lib.eye(2), lib.ones(2), lib.nn.Parameter(lib.ones(2))
    tagged.tag = parameter.tag = "kept"
    return {
        "safe": [
            x.shape,
            lib.bfloat16,
            lib.device("cuda", 1),
            lib.device("cpu"),
            lib.strided,
            tagged,
            parameter,
        ],
        "meta": [lib.ones(2, 3, device="meta").T, lib.nn.Parameter(lib.ones(2, device="meta"))],
        "results": [x.max(0), lib.linalg.slogdet(x), lib.aminmax(x), lib.linalg.qr(x)],
        "version": [lib.torch_version.TorchVersion("2.13.0")],
        "generator": [lib.Generator()],
    }


def shown(items):
    def text(item):
        if type(item).__name__ == "Generator":
            return item.get_state().tolist()
        if hasattr(item, "stride"):
            return described(item), item.stride(), str(item.device), getattr(item, "tag", None)
        return described(item) if isinstance(item, tuple) else str(item).replace("braze.", "torch.")

    return [(type(item).__name__, text(item)) for item in items]


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize("kind", ["safe", "meta", "results", "version", "generator"])
def test_small_objects_and_which_are_safe(kind, writer, reader, tmp_path):
    expected = small_objects(reader)[kind]
    writer.save(small_objects(writer)[kind], tmp_path / "x.pt")
    assert shown(reader.load(tmp_path / "x.pt", weights_only=False)) == shown(expected)
    allowed = [] if kind in ("safe", "meta") else [type(item) for item in expected]
    if allowed:
        with pytest.raises(pickle.UnpicklingError):
            reader.load(tmp_path / "x.pt")
    with reader.serialization.safe_globals(allowed):
        assert shown(reader.load(tmp_path / "x.pt")) == shown(expected)


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_storages(writer, reader):
    x = writer.arange(3, dtype=writer.int16)
    storage, tensor, raw = crossed([x.storage(), x, x.clone().untyped_storage()], writer, reader)
    storage[0] = 7
    assert tensor.tolist() == [7, 1, 2] and raw.tolist() == [0, 0, 1, 0, 2, 0]


class Slotted(braze.Tensor):
    __slots__ = ("unit",)


class Choosy(braze.Tensor):
    def __getstate__(self):
        return [self.unit]

    def __setstate__(self, state):
        self.unit = state[0]


@pytest.mark.parametrize("kind", [Slotted, Choosy])
def test_a_subclass_keeps_its_state(kind):
    original = braze.core.tensor.tensors.alias(braze.ones(2), kind)
    original.unit = "metre"
    for loaded in crossed(original, braze, braze), pickle.loads(pickle.dumps(original)), copy.copy(original):
        assert (type(loaded), loaded.unit, loaded.tolist()) == (kind, "metre", [1, 1])


RELAY = """
import pickle, sys, torch
items = pickle.loads(sys.stdin.buffer.read())
assert "braze" in torch.__version__ and type(items[0][0]["base"]) is torch.Tensor
sys.stdout.buffer.write(pickle.dumps(items, int(sys.argv[1])))
"""


@pytest.mark.parametrize("protocol", [2, 5])
def test_plain_pickles_cross_while_braze_stands_in(protocol, tmp_path):
    parameters, optimizer = problem(torch, "NAdam", {})
    train(parameters, optimizer, 2)
    scheduler = torch.optim.lr_scheduler.CyclicLR(optimizer, 0.1, 1)
    # PyTorch's own plain pickles give each view a storage of its own.
    items = pickle.loads(pickle.dumps([contents(torch), small_objects(torch), scheduler]))
    (tmp_path / "relay.py").write_text(RELAY)
    command = [sys.executable, "-m", "braze", "run", tmp_path / "relay.py", str(protocol)]
    content = subprocess.check_output(command, input=pickle.dumps(items, protocol))
    loaded = pickle.loads(content)
    assert b"braze" not in content and summary(*loaded[0]) == summary(*items[0])
    assert list(map(shown, loaded[1].values())) == list(map(shown, items[1].values()))
    assert described(loaded[2]) == described(items[2])
    assert_same(plain(loaded[2].optimizer.state_dict()), plain(optimizer.state_dict()), "state")
