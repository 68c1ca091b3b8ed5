"""Mutated and truncated checkpoints load or raise a clean error."""

import io
import pickle
import random
import zipfile

import pytest

import braze
from tests.test_serialization import contents, edited

CLEAN = (RuntimeError, pickle.UnpicklingError, EOFError)


@pytest.fixture(scope="module")
def checkpoint():
    file = io.BytesIO()
    braze.save([contents(braze), braze.nn.BatchNorm1d(2).state_dict()], file)
    return file.getvalue()


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other, length = chance.randrange(len(data)), chance.randrange(len(data)), chance.randint(1, 12)
        match chance.randrange(6):
            case 0:
                data[at] ^= 1 << chance.randrange(8)
            case 1 | 2:
                data[at] = chance.randrange(256)
            case 3:
                data[at : at + 4] = chance.choice([b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4)])
            case 4:
                del data[at : at + length]
            case 5:
                data[at:at] = data[other : other + length]
    return bytes(data)


def tensors_in(root):
    stack, seen = [root], set()
    while stack:
        item = stack.pop()
        if isinstance(item, braze.Tensor):
            yield item
        elif isinstance(item, (list, tuple, dict)) and id(item) not in seen:
            seen.add(id(item))
            stack += item.values() if isinstance(item, dict) else item


def loads(data):
    try:
        loaded = braze.load(io.BytesIO(data))
    except CLEAN as error:
        assert str(error).startswith("cannot load the buffer: ")
        return False
    for tensor in tensors_in(loaded):
        if tensor.numel() < 1 << 20:  # A stride of zero makes any size valid.
            assert braze.core.recording.host_memory.read(tensor).copy().shape == tensor.shape
    return True


def test_truncated(checkpoint):
    assert loads(checkpoint)
    assert not any(loads(checkpoint[:length]) for length in range(0, len(checkpoint), 7))


@pytest.mark.parametrize("count", [300, pytest.param(30_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("part", ["archive", "pickle"])
def test_mutated(part, count, checkpoint):
    """Mutating the pickle inside a sound archive gets past the checksums."""
    chance = random.Random(0)
    inside = edited("data.pkl", lambda data: mutated(data, chance))
    loaded = sum(
        loads(inside(checkpoint) if part == "pickle" else mutated(checkpoint, chance)) for _ in range(count)
    )
    assert 0 < loaded < count


def holding(pickled, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("archive/data.pkl", pickled)
    return file.getvalue()


def doubling(times):
    """A tuple of two of a tuple of two of ..., which is small in the file and endless to hash or print."""
    return b"K\x01" + b"2\x86" * times


BAD_PICKLES = {
    "a bytearray longer than the file": b"\x80\x05\x96" + (1 << 33).to_bytes(8, "little"),
    "a deep key": b"\x80\x02})" + b"\x85" * 300_000 + b"K\x01s.",
    "an endless key": b"\x80\x02}" + doubling(80) + b"K\x01s.",
    "an endless member": b"\x80\x02c__builtin__\nset\n]" + doubling(80) + b"a\x85R.",
    "an endless device": b"\x80\x02ctorch\ndevice\n" + b"]" + b"]q\x000" + doubling(80) + b"\x86R.",
    "a tensor of a chosen size": b"\x80\x02ctorch\nTensor\nJ\x00\x00\x00\x7f\x85R.",
    "a bare tensor": b"\x80\x02ctorch\nTensor\n)\x81.",
    "an extension": b"\x80\x02\x82\x01.",
    "an old instance": b"(ios\ngetcwd\n.",
    "a dotted name": b"\x80\x04\x8c\x05torch\x8c\x0fTensor.__init__\x93.",
    "an item set on a class": b"\x80\x02ctorch\nSize\nK\x01K\x01s.",
}


@pytest.mark.parametrize("name", BAD_PICKLES)
def test_a_pickle_that_asks_too_much(name):
    assert not loads(holding(BAD_PICKLES[name]))


def test_a_pickle_that_inflates_is_refused():
    assert loads(holding(pickle.dumps([0] * 1000, 2), zipfile.ZIP_DEFLATED))
    with pytest.raises(RuntimeError, match="inflate"):
        braze.load(io.BytesIO(holding(b"N" * (100 << 20), zipfile.ZIP_DEFLATED)))


@pytest.mark.parametrize("count", [500, pytest.param(20_000, marks=pytest.mark.long)])
def test_mutated_safetensors(count, tmp_path):
    path, chance, loaded = tmp_path / "x.safetensors", random.Random(0), 0
    braze.utils.safetensors.save_file(contents(braze)[0], path)
    whole = path.read_bytes()
    for _ in range(count):
        path.write_bytes(mutated(whole, chance)[: chance.choice([None] * 4 + [chance.randrange(len(whole))])])
        try:
            loaded += bool(
                [braze.core.recording.host_memory.read(tensor).copy() for tensor in braze.load(path).values()]
            )
        except RuntimeError as error:
            assert str(error).startswith(f"cannot load {path}: ")
    assert 0 < loaded < count
