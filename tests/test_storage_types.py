"""The wide unsigned types and the 8-bit floats, and how they and complex tensors are saved and shared."""

import copy
import io
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

import braze
from braze.utils import safetensors as own_safetensors
from tests.oracle import DEVICE, DTYPES, name_of
from tests.scenarios import on_both, raised

UNSIGNED = ["uint16", "uint32", "uint64"]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
NEWER = [*UNSIGNED, *FLOAT8, "complex64", "complex128"]


def of_bytes(lib, data, name):
    raw = lib.tensor(np.ascontiguousarray(data).view(np.uint8), device=DEVICE if lib is braze else "cpu")
    return raw.view(getattr(lib, name))


def bits(tensor):
    flat = tensor.detach().clone().reshape(-1).view((braze if braze.is_tensor(tensor) else torch).uint8)
    return name_of(tensor.dtype), tuple(tensor.shape), flat.cpu().numpy().tobytes()


def assert_casts_agree(data, source, target):
    """A NaN of a wide type may have any payload, so there only its place counts."""
    mine, theirs = (of_bytes(lib, data, source).to(getattr(lib, target)) for lib in (braze, torch))
    if target.startswith(("float", "bfloat")) and target not in FLOAT8:
        assert np.array_equal(mine.isnan().cpu().numpy(), theirs.isnan().numpy())
        mine, theirs = (x.masked_fill(x.isnan(), 0) for x in (mine, theirs))
    mine, theirs = (np.frombuffer(bits(x)[2], np.uint8).reshape(-1, x.itemsize) for x in (mine, theirs))
    np.testing.assert_array_equal(mine, theirs, f"{source} to {target}")


@pytest.mark.parametrize("name", FLOAT8)
def test_every_code_widens_as_in_pytorch(name, tier):
    for target in ("float16", "bfloat16", "float32", "float64", "bool", "float8_e5m2"):
        assert_casts_agree(np.arange(256, dtype=np.uint8), name, target)


@pytest.mark.parametrize("name", FLOAT8)
def test_the_largest_number_is_not_taken_for_infinity(name):
    mine, theirs = (of_bytes(lib, np.arange(256, dtype=np.uint8), name) for lib in (braze, torch))
    assert mine.isinf().tolist() == theirs.float().isinf().tolist()
    largest = torch.finfo(theirs.dtype).max
    assert mine.nan_to_num(1).tolist() == theirs.float().nan_to_num(1, largest, -largest).tolist()


@pytest.mark.parametrize("name", FLOAT8)
def test_floats_round_to_8_bits_as_in_pytorch(name, tier):
    halves = np.arange(1 << 16, dtype=np.uint32)
    assert_casts_agree(halves.astype(np.uint16), "float16", name)
    assert_casts_agree(halves.astype(np.uint16), "bfloat16", name)
    # Every tie is a bfloat16, so these are the ties and their neighbours.
    singles = np.concatenate([halves << 16, (halves << 16) + 1, (halves << 16) - 1])
    assert_casts_agree(singles, "float32", name)
    doubles = np.array([1e300, -1e300, 1e-300, 1.0625 + 1e-12, 448.0, 464.0, 465.0, np.inf, -0.0])
    assert_casts_agree(doubles, "float64", name)
    assert_casts_agree(np.arange(-600, 70000, 7), "int64", name)


@pytest.mark.parametrize("name", UNSIGNED)
def test_unsigned_casts_at_the_extremes(name, tier):
    powers = [(1 << bit) + step for bit in range(8 * np.dtype(name).itemsize) for step in (-1, 0, 1)]
    values = np.array([*powers, np.iinfo(name).max, np.iinfo(name).max // 3 * 2], name)
    for other in (*DTYPES, *UNSIGNED, "complex64", "complex128", "float8_e5m2"):
        assert_casts_agree(values, name, other)
    for source in ("int8", "int32", "int64", "uint8"):
        assert_casts_agree(np.array([0, 1, np.iinfo(source).min, np.iinfo(source).max], source), source, name)
    for source in ("float32", "float64"):
        assert_casts_agree(
            np.array([0, 0.9, 2.5, *values[values < values.max() * 0.99]], source), source, name
        )


@pytest.mark.parametrize("name", NEWER)
@on_both
def test_moving_elements_and_printing(lib, name, tier):
    dtype = getattr(lib, name)
    x = lib.tensor([[1, 2, 4], [8, 16, 64]], dtype=dtype)
    yield x, x.T.contiguous(), lib.cat([x, x]), x[[1, 0], 1:], x[0, 2].item(), x.tolist(), x.itemsize
    x[0] = lib.full((3,), 32, dtype=dtype)
    x[1, 0] = 2
    yield x, x == x.clone(), lib.ones(2, dtype=dtype), x.type().split(".")[1]
    yield [repr(y).replace("braze.", "torch.") for y in (x, x[0, 0], x[:0])]
    info = (lib.iinfo if name in UNSIGNED else lib.finfo)(dtype)
    yield info.min, info.max, info.bits, info.dtype, dtype.is_signed
    if name not in UNSIGNED:
        # PyTorch gives one of them half the true step after 1.
        yield info.eps * (1 + (lib is torch and name == "float8_e5m2fnuz")), info.tiny, info.resolution
    yield raised(lib.testing.assert_close, x, x.clone()), raised(lib.testing.assert_close, x, x[[1, 0]])


@on_both
def test_numbers_past_the_signed_range(lib, tier):
    x = lib.tensor([2**64 - 1, 2**63, 5], dtype=lib.uint64)
    yield x.tolist(), x[0].item(), repr(x).replace("braze.", "torch."), x.numpy().tolist()
    yield (
        lib.from_numpy(np.array([65535, 3], np.uint16)).float(),
        lib.tensor(np.array([2**32 - 1], np.uint32)),
    )
    yield (
        lib.full((2,), 2**63 + 1, dtype=lib.uint64).tolist(),
        raised(lib.full, (1,), 70000, dtype=lib.uint16),
    )


def sample(lib, name):
    return lib.arange(1.0, 13).view(3, 4).mul(1 + 2j if "complex" in name else 1).to(getattr(lib, name))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", NEWER)
@pytest.mark.parametrize(("writer", "reader"), [(braze, torch), (torch, braze), (braze, braze)])
def test_files_keep_elements_and_sharing(writer, reader, name, zipped):
    if reader is torch and not zipped and "complex" not in name:
        pytest.skip("PyTorch cannot read these types from the legacy format, not even from its own files")
    x, file = sample(writer, name), io.BytesIO()
    saved = [x[1:].T, x, x[2, 1], writer.nn.Parameter(x.clone(), requires_grad=False)]
    writer.save(saved, file, _use_new_zipfile_serialization=zipped)
    loaded = reader.load(io.BytesIO(file.getvalue()))
    assert [(bits(y), y.stride()) for y in loaded] == [(bits(y), y.stride()) for y in saved]
    loaded[1][2, 1] = 64
    assert loaded[0][1, 1].item() == loaded[2].item() == 64


@pytest.mark.parametrize(("writer", "reader"), [(braze, torch), (torch, braze), (braze, braze)])
def test_files_keep_views_of_complex_tensors(writer, reader):
    z = sample(writer, "complex64")
    pairs = writer.view_as_complex(writer.arange(8.0).view(4, 2))
    for saved in (
        [z.conj(), z, z.mH[1:]],
        [z.real, z.imag],
        [z.conj().imag],
        [writer.view_as_real(z)],
        [pairs],
    ):
        writer.save(saved, file := io.BytesIO())
        loaded = reader.load(io.BytesIO(file.getvalue()))
        assert [(bits(y), y.is_conj()) for y in loaded] == [(bits(y), y.is_conj()) for y in saved]


@pytest.mark.parametrize("name", NEWER)
def test_pickles_and_deep_copies(name):
    x = sample(braze, name)
    views = [
        x,
        x[1:].T,
        *([x.conj(), x.real, x.conj().imag, braze.view_as_real(x)] if x.is_complex() else []),
    ]
    for copies in (pickle.loads(pickle.dumps(views)), copy.deepcopy(views)):
        assert list(map(bits, copies)) == list(map(bits, views))
        copies[0][1, 0] = 64
        assert copies[1][0, 0].item() == 64 != x[1, 0].item()


@pytest.mark.parametrize("name", NEWER)
def test_dlpack_shares_memory_both_ways(name):
    for source, target in ((braze, torch), (torch, braze)):
        x = sample(source, name)
        y = target.from_dlpack(x.T)
        x[0, 1] = 64
        assert bits(y) == bits(x.T)


@pytest.mark.parametrize("name", [name for name in NEWER if name not in ("complex128", "float8_e8m0fnu")])
def test_safetensors_both_ways(name, tmp_path):
    own_safetensors.save_file({"x": sample(braze, name).T}, tmp_path / "mine")
    assert bits(safetensors.torch.load_file(tmp_path / "mine")["x"]) == bits(sample(torch, name).T)
    safetensors.torch.save_file({"x": sample(torch, name)}, tmp_path / "theirs")
    assert bits(own_safetensors.load_file(tmp_path / "theirs")["x"]) == bits(sample(torch, name))
