"""The names that braze supplies to libraries: PyTorch has each, and each is one of the three kinds."""

import functools
import hashlib
import http.server
import importlib
import io
import json
import pickle
import threading
import typing
import zipfile

import pytest
import torch
import torch.utils.flop_counter

import braze
from braze.compat.supplied import catalogue
from tests.oracle import rows
from tests.test_programs import run, script


def in_pytorch(module):
    path = "torch" + module.removeprefix("braze")
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError:
        return functools.reduce(getattr, path.split(".")[1:], torch)


@pytest.mark.filterwarnings("ignore")
def test_pytorch_has_every_name_and_the_refused_say_which_they_are():
    for module in catalogue.MODULES:
        in_pytorch(module)
        for name, (kind, _) in catalogue.names_of(module).items():
            made, theirs = catalogue.make(module, name), getattr(in_pytorch(module), name)
            if kind in ("classes", "layers", "errors", "warnings", "enums"):
                assert isinstance(theirs, type) and not isinstance(None, made) and made | None, name
            if kind in ("classes", "layers", "refused"):
                with pytest.raises(NotImplementedError, match=f"torch.*{name}$"):
                    made()


def test_under_the_runner_names_are_pytorchs_or_absent(tmp_path):
    packages = "nn optim optim.lr_scheduler utils.data autograd amp distributions nn.utils.rnn nn.utils.prune"
    source = f"""
        import importlib, inspect, json, pickle, sys, torch
        from braze.compat.supplied import catalogue
        homes = {{}}
        for path in ["torch", *(f"torch.{{name}}" for name in {packages!r}.split())]:
            for name, kind in vars(importlib.import_module(path)).items():
                if isinstance(kind, type) and name[0] != "_" and kind.__module__[:5] in ("torch", "braze"):
                    homes[f"{{path}} {{name}}"] = kind.__module__
                    assert getattr(sys.modules[kind.__module__], kind.__name__) is kind
        for module in catalogue.MODULES:
            path = "torch" + module.removeprefix("braze")
            for name in catalogue.names_of(module):
                getattr(importlib.import_module(path), name)
            assert not hasattr(importlib.import_module(path), "no_such_name")
        for path in "anything", "jit.anything", "_C.anything", "distributed.tensor.anything", "core", "add":
            try:
                importlib.import_module("torch." + path)
            except ModuleNotFoundError:
                continue
            raise AssertionError(path)
        assert "class Linear" in inspect.getsource(torch.nn.Linear)
        x = torch.ones(2).half()
        shown = f"{{x}} {{x.shape}} {{x.type()}} {{type(x)}} {{x.layout}} {{x.max(0)}} {{type(x.dtype)}}"
        things = [torch.relu, torch.nn.functional.relu, torch.no_grad, torch.distributions.Normal]
        print(json.dumps([homes, shown, pickle.dumps(things).hex()]))
    """
    result = run(tmp_path, script(tmp_path, source))
    assert result.returncode == 0, result.stderr
    homes, shown, pickled = json.loads(result.stdout)
    theirs = {key: getattr(importlib.import_module(key.split()[0]), key.split()[1], None) for key in homes}
    assert {key: homes[key] for key, kind in theirs.items() if kind and kind.__module__ != homes[key]} == {}
    x = torch.ones(2).half()
    assert shown == f"{x} {x.shape} {x.type()} {type(x)} {x.layout} {x.max(0)} {type(x.dtype)}"
    things = [torch.relu, torch.nn.functional.relu, torch.no_grad, torch.distributions.Normal]
    assert pickle.loads(bytes.fromhex(pickled)) == things


def test_a_plain_program_never_reads_the_catalogue(tmp_path):
    source = """
        import sys, torch, torch.nn.functional as F
        from torch.utils.data import DataLoader
        layer = torch.nn.Linear(2, 2)
        F.relu(layer(torch.ones(2))).sum().backward()
        torch.optim.SGD(layer.parameters()).step()
        torch.cuda.is_available()
        print([name for name in sys.modules if "supplied" in name])
    """
    assert run(tmp_path, script(tmp_path, source)).stdout == "[]\n"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "source",
    rows("""
    t._C._nn._parse_to("cpu", t.half, True); t._C._nn._parse_to(t.ones(1)); t._C._nn._parse_to(dtype=float)
    t.jit.isinstance([1, None], T.List[T.Optional[int]])
    t.jit.isinstance({"a": (1, 2)}, dict[str, tuple[int, str]])
    t.jit.wait(t.jit.fork(max, 1, 2)); t.jit.annotate(list, [1]); t.jit.is_scripting()
    t.jit.Attribute(1, int).value
    t._assert(False, "no"); t._check(False, lambda: "no"); t._check_value(0 > 1); t.sym_max(1, 2)
    t._check_tensor_all_with(ValueError, t.arange(2) > 0, lambda: "no")
    t._check_tensor_all_with(ValueError, t.arange(2) >= 0); len(t.cuda.default_generators)
    t.zeros_like(t.ones(2, 3).T, memory_format=t.legacy_contiguous_format).stride()
    [x.dtype == t.half for x in t.amp.autocast_mode._cast([t.ones(1), t.arange(1)], "cpu", t.half)]
    t.futures.wait_all([t.jit.fork(abs, -1).then(lambda done: done.value() + 1), t.jit.fork(abs, 3)])
    t.get_device_module("cpu").is_available(); t.utils.checkpoint.get_device_states(t.ones(1))
    t._utils._unflatten_dense_tensors(t._utils._flatten_dense_tensors(xs := [t.eye(2), t.ones(1)]), xs)
    t._softmax_backward_data(t.arange(3.0), t.tensor([0.5, 0.25, 0.25]), 0, t.float32)
    (u := t.distributions.utils).vec_to_tril_matrix(u.tril_matrix_to_vec(t.arange(9.0).view(3, 3), -1), -1)
    t.distributions.multivariate_normal._batch_mahalanobis(t.eye(2) * 2, t.ones(3, 2))
    I("nn.grad").conv1d_input((1, 2, 5), t.arange(6.0).view(1, 2, 3), t.ones(1, 1, 3), 2, padding=1)
    I("nn.grad").conv2d_weight(t.arange(9.0).view(1, 1, 3, 3), (1, 1, 2, 2), t.ones(1, 1, 2, 2))
    t.ao.quantization.QuantStub()(t.ones(1)); t.empty(2, device="meta").data_ptr()
    """),
)
def test_real_names_agree_with_pytorch(source):
    def outcome(library):
        def imported(path):
            return importlib.import_module(f"{library.__name__}.{path}")

        try:
            return str(eval(source, {"t": library, "T": typing, "I": imported})).replace("braze.", "torch.")
        except (AssertionError, RuntimeError, ValueError) as error:
            return type(error)

    importlib.import_module("torch.utils.checkpoint")
    assert outcome(braze) == outcome(torch)


def test_capture_leaves_code_as_it_is():
    layer = braze.nn.ReLU()
    assert braze.jit.script(layer) is braze.jit.trace(layer, braze.ones(1)) is layer
    assert braze.jit.ignore(drop=True)(len) is braze.jit.unused(len) is braze.fx.wrap(len) is len
    assert braze._dynamo.optimize("inductor")(len) is len

    class Traced(braze.fx.GraphModule):
        pass

    with pytest.raises(NotImplementedError, match="GraphModule"):
        Traced()


def test_overrides_of_to_and_update_are_called_only_as_pytorch_calls_them():
    class Guarded(braze.nn.ModuleDict):
        def to(self, *arguments):
            raise AssertionError

        update = to

    module = Guarded()
    module["layer"] = braze.nn.BatchNorm1d(1)
    layer = module.cpu().half()["layer"]
    assert (layer.weight.dtype, layer.num_batches_tracked.dtype) == (braze.half, braze.long)


def test_flops_are_counted_as_pytorch_counts_them():
    def counted(t):
        nn = t.nn
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ConvTranspose2d(4, 2, 2), nn.Flatten(), nn.Linear(50, 3))
        with t.utils.flop_counter.FlopCounterMode(display=False) as counter:
            result = model(t.ones(3, 2, 6, 6))
            forward = {place: sum(x.values()) for place, x in counter.get_flop_counts().items()}
            t.einsum("ij,kj->ik", result, result @ t.ones(3, 3)).sum().backward()
        return forward, counter.get_total_flops()

    assert counted(braze) == counted(torch)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Return a folder and the address of a local server of it."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_hub_downloads_checks_and_shares_pytorchs_cache(served):
    folder, address = served
    torch.save({"w": torch.arange(3)}, file := io.BytesIO())
    name = f"net-{hashlib.sha256(file.getvalue()).hexdigest()[:8]}.pth"
    for copy in name, "net-00000000.pth":
        (folder / copy).write_bytes(file.getvalue())
    with pytest.raises(RuntimeError, match="invalid hash"):
        braze.hub.load_state_dict_from_url(f"{address}/net-00000000.pth", check_hash=True)
    with pytest.raises(OSError, match="404"):
        braze.hub.load_state_dict_from_url(f"{address}/absent.pth")
    for library in braze, braze, torch:
        assert library.hub.load_state_dict_from_url(f"{address}/{name}", check_hash=True)["w"].tolist() == [
            0,
            1,
            2,
        ]
        (folder / name).unlink(missing_ok=True)
    assert [path.name for path in (folder / "home/hub/checkpoints").iterdir()] == [name]


def test_hub_runs_a_repository_only_once_it_is_trusted(served, monkeypatch):
    folder, address = served
    monkeypatch.setattr("braze.compat.supplied.hub.ARCHIVE_URL", address + "/{owner}-{name}-{ref}.zip")
    with zipfile.ZipFile(folder / "me-nets-v1.zip", "w") as archive:
        archive.writestr("top/hubconf.py", "def double(x):\n    'Twice.'\n    return 2 * x")
    with pytest.raises(RuntimeError, match="trust_repo"):
        braze.hub.load("me/nets:v1", "double", 2)
    assert braze.hub.load("me/nets:v1", "double", 2, trust_repo=True) == 4
    assert (braze.hub.list("me/nets:v1"), braze.hub.help("me/nets:v1", "double")) == (["double"], "Twice.")
    assert braze.hub.load(folder / "home/hub/me_nets_v1", "double", x=3, source="local") == 6
