"""Checkpoints move between braze and PyTorch, and bad ones are refused."""

import argparse
import copy
import io
import pickle
import subprocess
import sys
import zipfile

import pytest
import safetensors.torch
import torch

import braze
from tests.oracle import DTYPES

DIRECTIONS = [(braze, torch), (torch, braze), (braze, braze)]


def contents(t):
    base = t.arange(24.0).view(2, 3, 4)
    tensors = {name: t.arange(3).to(getattr(t, name)) for name in DTYPES}
    tensors |= {"base": base, "tied": base, "turned": base.permute(2, 0, 1), "strided": base[1, 1:, ::2]}
    tensors |= {"scalar": base[1, 1, 1], "spread": base[0, 0].expand(2, 4), "empty": t.zeros(0, 2)}
    tensors |= {"parameter": t.nn.Parameter(t.ones(2)), "leaf": t.ones(1, requires_grad=True)}
    return tensors, [t.Size([2]), t.half, t.device("cpu"), {1}, b"a", "text", None]


def summary(tensors, others):
    described = {
        name: (type(x).__name__, x.dtype, x.tolist(), x.stride(), x.storage_offset(), x.requires_grad)
        for name, x in tensors.items()
    }
    return str((described, others)).replace("braze.", "torch.")


def assert_intact(loaded):
    assert summary(*loaded) == summary(*contents(torch))
    tensors = loaded[0]
    tensors["strided"].fill_(-1)
    assert tensors["tied"] is tensors["base"]
    assert tensors["base"][1, 1, 2].item() == tensors["turned"][2, 1, 1].item() == -1


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize(
    "options", [{}, {"weights_only": False, "map_location": "cpu"}, {"mmap": True}], ids=str
)
def test_files_move_between_libraries(writer, reader, options, tmp_path):
    writer.save(contents(writer), tmp_path / "x.pt")
    assert_intact(reader.load(tmp_path / "x.pt", **options))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_sharing_among_themselves_only(duplicate):
    original = contents(braze)
    assert_intact(duplicate(original))
    assert summary(*original) == summary(*contents(torch))


def trainer(t):
    model = t.nn.Sequential(t.nn.Linear(3, 3), t.nn.BatchNorm1d(3), t.nn.Linear(3, 3))
    model[2].weight = model[0].weight
    optimizer = t.optim.Adam(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        loss = model(t.arange(12.0).view(4, 3).sin()).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return model, optimizer, step


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_training_resumes(writer, reader):
    writer.manual_seed(0)
    (model, optimizer, step), file = trainer(writer), io.BytesIO()
    step()
    writer.save([model.state_dict(), optimizer.state_dict()], file)
    file.seek(0)
    *holders, resumed = trainer(reader)
    for holder, state in zip(holders, reader.load(file, map_location=lambda storage, location: storage)):
        holder.load_state_dict(state)
    assert [resumed(), resumed()] == pytest.approx([step(), step()], rel=1e-4)


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_whole_modules(writer, reader, tmp_path):
    model = writer.nn.Sequential(writer.nn.Linear(2, 2), writer.nn.Tanh())
    writer.save(model, tmp_path / "x.pt")
    loaded = reader.load(tmp_path / "x.pt", weights_only=False)
    assert isinstance(loaded[0], reader.nn.Linear)
    assert loaded(reader.ones(2)).tolist() == pytest.approx(model(writer.ones(2)).tolist(), abs=1e-6)


def test_weights_only_runs_no_code(tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    braze.save(Opens(), tmp_path / "x.pt")
    with pytest.raises(pickle.UnpicklingError, match=r"x\.pt.*open"):
        braze.load(tmp_path / "x.pt")
    assert not (tmp_path / "made").exists()


def test_safe_globals(tmp_path):
    braze.save(argparse.Namespace(rate=0.5), tmp_path / "x.pt")
    with braze.serialization.safe_globals([argparse.Namespace]):
        assert braze.load(tmp_path / "x.pt").rate == 0.5
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        braze.load(tmp_path / "x.pt")


def edited(name, change):
    def damage(data):
        result = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w") as new:
            for entry in old.namelist():
                if (
                    content := change(old.read(entry)) if entry.endswith(name) else old.read(entry)
                ) is not None:
                    new.writestr(entry, content)
        return result.getvalue()

    return damage


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda data: b"", EOFError, "empty"),
        (lambda data: data[: len(data) // 2], RuntimeError, "truncated"),
        (lambda data: b"<html>" + data, pickle.UnpicklingError, "not a checkpoint"),
        (edited("data.pkl", lambda _: None), RuntimeError, "not a checkpoint"),
        (edited("data/0", lambda _: None), RuntimeError, "data/0"),
        (edited("data/0", lambda data: data[:8]), RuntimeError, "claims 77 elements"),
        (
            edited("data.pkl", lambda data: data.replace(b"K\x07K\x0b", b"K\x08K\x0b")),
            RuntimeError,
            "out of bounds",
        ),
        (
            edited("data.pkl", lambda data: data.replace(b"K\x0bK\x01", b"K\x0bK\x02")),
            RuntimeError,
            "out of bounds",
        ),
        (
            edited("data.pkl", lambda _: b"\x80\x02ctorch\nfloat32\n}b."),
            pickle.UnpicklingError,
            "state of a dtype",
        ),
    ],
)
def test_bad_files_are_named_with_the_cause(damage, error, cause, tmp_path):
    path = tmp_path / "bad.pt"
    braze.save(braze.ones(7, 11), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(error, match=rf"bad\.pt.*{cause}"):
        braze.load(path)


def test_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("no space left")

    braze.save([1], tmp_path / "x.pt")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="no space"):
        braze.save(braze.ones(3), tmp_path / "x.pt")
    assert [path.name for path in tmp_path.iterdir()] == ["x.pt"]
    assert braze.load(tmp_path / "x.pt") == [1]


def test_safetensors_both_ways(tmp_path):
    path = tmp_path / "x.safetensors"
    tensors = {name: braze.arange(6).view(2, 3).t().to(getattr(braze, name)) for name in DTYPES}
    tensors |= {"scalar": braze.tensor(1.5), "empty": braze.zeros(0, 2), "spread": braze.ones(1).expand(3)}
    with pytest.raises(ValueError, match="'epoch' must be a tensor"):
        braze.utils.safetensors.save_file({"epoch": 1}, path)
    braze.utils.safetensors.save_file(tensors, path)
    safetensors.torch.save_file(safetensors.torch.load_file(path), tmp_path / "y.safetensors")
    loaded = braze.utils.safetensors.load_file(tmp_path / "y.safetensors", backend="pread")
    assert {name: str(x) for name, x in loaded.items()} == {name: str(x) for name, x in tensors.items()}


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_whole_modules_need_only_their_classes_allowed(writer, reader, tmp_path):
    writer.save(writer.nn.MultiheadAttention(2, 1), tmp_path / "x.pt")
    classes = [reader.nn.MultiheadAttention, reader.nn.modules.linear.NonDynamicallyQuantizableLinear]
    with reader.serialization.safe_globals(classes):
        assert reader.load(tmp_path / "x.pt")(*[reader.ones(3, 2)] * 3)[0].shape == (3, 2)


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_activation_functions_are_saved_by_name(writer, reader, tmp_path):
    writer.save([writer.nn.functional.relu, writer.nn.functional.silu], tmp_path / "x.pt")
    functions = [reader.nn.functional.relu, reader.nn.functional.silu]
    with reader.serialization.safe_globals(functions):
        assert reader.load(tmp_path / "x.pt") == functions


def test_layers_are_saved_under_pytorchs_names():
    layers = {name: kind for name, kind in vars(braze.nn).items() if isinstance(kind, type)}
    own = {
        name: kind.__module__.replace("braze", "torch")
        for name, kind in layers.items()
        if "Parallel" not in name
    }
    assert own == {name: getattr(torch.nn, name).__module__ for name in own}


def test_a_fresh_process_reads_bfloat16_safetensors(tmp_path):
    path = tmp_path / "half.safetensors"
    safetensors.torch.save_file({"x": torch.tensor([1.5], dtype=torch.bfloat16)}, path)
    program = """
import sys, braze.utils.safetensors as files
print("ml_dtypes" in sys.modules, files.load_file(sys.argv[1])["x"].tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "False [1.5]\n"
