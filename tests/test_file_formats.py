"""The legacy format, streams, checksums and the environment's say in `load`."""

import argparse
import gzip
import io
import pickle
import random
import tarfile
import warnings
import zipfile

import pytest
import torch

import braze
from braze.serialization import zip_format
from tests.scenarios import on_both
from tests.test_damaged_checkpoints import loads, mutated
from tests.test_serialization import DIRECTIONS, assert_intact, contents

LEGACY = {"_use_new_zipfile_serialization": False}


def saved(writer, item, **options):
    file = io.BytesIO()
    writer.save(item, file, **options)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize(("protocol", "weights_only"), [(2, True), (2, False), (4, False), (5, False)])
def test_the_legacy_format(writer, reader, protocol, weights_only):
    first = saved(writer, contents(writer), pickle_protocol=protocol, **LEGACY)
    file = io.BytesIO(first + saved(writer, writer.arange(3), **LEGACY))
    assert_intact(reader.load(file, weights_only=weights_only))
    assert reader.load(file).tolist() == [0, 1, 2] and not file.read()


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_a_whole_module_in_the_legacy_format(writer, reader):
    model = writer.nn.Sequential(writer.nn.Linear(2, 2), writer.nn.Linear(2, 1))
    loaded = reader.load(io.BytesIO(saved(writer, model, **LEGACY)), weights_only=False)
    assert loaded(reader.ones(2)).item() == pytest.approx(model(writer.ones(2)).item(), abs=1e-6)


@on_both
def test_a_file_from_python_2_and_a_gpu(lib):
    reference = b"(U\x07storagectorch.cuda\nFloatStorage\nU\x0217U\x06cuda:0\x8a\x01\x02NtQ"
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + reference + b"K\x00K\x02\x85K\x01\x85tR"
    parameter = b"ctorch.nn.parameter\nParameter\n" + tensor + b"\x85R"
    state = b"\x80\x02ccollections\nOrderedDict\n]](U\x02\xc3\xa9" + parameter + b"ea\x85R."
    record = b"\x80\x02]U\x0217a." + (2).to_bytes(8, "little") + torch.tensor([1.0, 2]).numpy().tobytes()
    loaded = lib.load(io.BytesIO(braze.serialization.storage_records.LEGACY_HEADER + state + record), "cpu")
    yield list(loaded), loaded["é"], type(loaded["é"]).__name__


def test_a_legacy_file_is_as_safe():
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        braze.load(io.BytesIO(saved(torch, argparse.Namespace(), **LEGACY)))


def test_damaged_legacy_files():
    whole, chance = saved(braze, contents(braze), **LEGACY), random.Random(0)
    for length in range(1, len(whole), 5):
        with pytest.raises((RuntimeError, EOFError), match="truncated"):
            braze.load(io.BytesIO(whole[:length]))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of escapes in strings.
        assert 0 < sum(loads(mutated(whole, chance)) for _ in range(500)) < 500


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
def test_what_braze_lacks_is_named(options):
    with pytest.raises(NotImplementedError, match="does not support"):
        braze.load(
            io.BytesIO(
                saved(
                    torch,
                    [torch.ones(1), torch.quantize_per_tensor(torch.ones(1), 1, 0, torch.qint8)],
                    **options,
                )
            )
        )


def test_the_tar_format_is_named(tmp_path):
    with tarfile.open(tmp_path / "x.pt", "w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    with pytest.raises(NotImplementedError, match="tar file"):
        braze.load(tmp_path / "x.pt")


class Pipe(io.RawIOBase):
    """Cannot seek or tell, and takes a few bytes at a time."""

    def __init__(self):
        self.content = io.BytesIO()

    def write(self, data):
        return self.content.write(data[:100])

    def readinto(self, buffer):
        return self.content.readinto(buffer)


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
def test_streams_that_cannot_seek(options):
    pipe, packed = Pipe(), io.BytesIO()
    braze.save(contents(braze), pipe, **options)
    with gzip.open(packed, "wb") as file:
        braze.save(contents(braze), file, **options)
    assert gzip.decompress(packed.getvalue()) == pipe.content.getvalue()
    assert_intact(torch.load(io.BytesIO(pipe.content.getvalue())))
    for stream in pipe.content, packed:
        stream.seek(0)
    assert_intact(braze.load(pipe))
    with gzip.open(packed) as file:
        assert_intact(braze.load(file))


@pytest.mark.parametrize("reader", [braze, torch])
def test_the_fields_of_a_file_past_4_gib(reader, monkeypatch, tmp_path):
    monkeypatch.setattr(zip_format, "WIDE_FROM", 100)
    braze.save(contents(braze), tmp_path / "x.pt")
    assert_intact(reader.load(tmp_path / "x.pt", mmap=True))


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_checksums_off(writer, reader):
    writer.serialization.set_crc32_options(False)
    try:
        assert not writer.serialization.get_crc32_options()
        file = io.BytesIO(saved(writer, contents(writer)))
    finally:
        writer.serialization.set_crc32_options(True)
    assert not any(entry.CRC for entry in zipfile.ZipFile(file).infolist())
    file.seek(0)
    assert_intact(reader.load(file))


def test_checksums_catch_a_changed_element():
    content = saved(braze, braze.tensor(list(b"abcdef"), dtype=braze.uint8))
    with pytest.raises(RuntimeError, match=r"corrupted.*CRC"):
        braze.load(io.BytesIO(content.replace(b"abcdef", b"abcxef")))


@pytest.mark.parametrize("safe", ["", "1", "on"])
@pytest.mark.parametrize("unsafe", ["", "Yes", "0"])
def test_the_environment_chooses_weights_only(safe, unsafe, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", safe)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", unsafe)
    content = saved(braze, argparse.Namespace())

    def outcome(lib, **options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                return lib.load(io.BytesIO(content), **options), len(caught)
            except (RuntimeError, pickle.UnpicklingError) as error:
                return type(error)

    for module in None, pickle:
        for asked in None, True, False:
            options = {"pickle_module": module, "weights_only": asked}
            assert outcome(braze, **options) == outcome(torch, **options), options


@pytest.mark.parametrize("duplicate", [lambda x: braze.load(io.BytesIO(saved(braze, x))), pickle.dumps])
def test_a_loaded_weight_is_not_a_view_of_a_flat_storage(duplicate):
    loaded = duplicate(braze.ones(2, 3))
    loaded = pickle.loads(loaded) if isinstance(loaded, bytes) else loaded
    assert loaded._layout is braze.ones(2, 3)._layout


def test_a_mapped_checkpoint_is_not_read_and_not_written(tmp_path):
    path, values = tmp_path / "x.pt", braze.arange(600_000.0).view(1000, 600)
    braze.save({"a": values, "b": values[3].bfloat16(), "none": braze.zeros(0)}, path)
    before, mapped, read = path.read_bytes(), braze.load(path, mmap=True), braze.load(path)
    copy = braze.empty_like(values).copy_(mapped["a"])
    assert all(braze.equal(mapped[name], read[name]) for name in read) and braze.equal(read["a"], values)
    mapped["b"].zero_()
    assert path.read_bytes() == before
    with path.open("r+b") as file:
        file.seek(before.index(values[500].numpy().tobytes()))
        file.write(bytes(4))
    assert (mapped["a"][500, 0], copy[500, 0], read["a"][500, 0]) == (0, 300_000, 300_000)
