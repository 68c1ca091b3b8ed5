"""Host memory that crosses to and from NumPy, through DLPack and `__array__`. Needs no PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest

import braze
from braze.ops import dlpack

PRODUCERS = {
    "array": lambda array: array,
    "protocol": lambda array: SimpleNamespace(__dlpack__=array.__dlpack__),
    "capsule": lambda array: array.__dlpack__(max_version=(1, 0)),
}
WRITES = (
    "x.add_(1)", "x[1:].zero_()", "x.__setitem__(0, 1)", "x.__setitem__(t.tensor([1]), 1)", "x.normal_()",
    "x.data.copy_(t.ones(4))", "t.add(x, 1, out=x)", "x.view(t.int32).fill_(1)", "x.masked_fill_(x > 0, 9)",
    "x.untyped_storage().fill_(1)", "t.from_dlpack(x).add_(1)", "x.index_add_(0, t.tensor([1]), t.ones(1))",
    "t.from_dlpack(x.__dlpack__(max_version=(1, 0))).add_(1)", "t._foreach_add_([x], 1)",
)  # fmt: skip


@pytest.fixture
def mapped(tmp_path):
    np.arange(4, dtype=np.float32).tofile(tmp_path / "values")
    return np.memmap(tmp_path / "values", np.float32, "r")


def test_numpy_takes_a_tensor_s_own_memory():
    x = braze.zeros(3)
    array = np.from_dlpack(x)
    x.add_(2)
    assert array.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "offer", [*PRODUCERS.values(), np.ndarray.__dlpack__], ids=[*PRODUCERS, "unversioned"]
)
def test_writable_memory_is_written_in_place(offer):
    array = np.zeros(3)
    braze.from_dlpack(offer(array)).add_(1)
    assert array.tolist() == [1, 1, 1]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_write_to_read_only_memory_raises(mapped, producer, write):
    x = braze.from_dlpack(PRODUCERS[producer](mapped))
    with pytest.raises(RuntimeError, match="read-only memory"):
        eval(write, {"t": braze, "x": x})
    assert (x * 2).tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("producer", PRODUCERS)
def test_read_only_memory_is_copied_only_on_request(mapped, producer):
    offer = PRODUCERS[producer]
    for copy in (None, False):
        assert braze.from_dlpack(offer(mapped), copy=copy).data_ptr() == mapped.ctypes.data
    assert braze.from_dlpack(offer(mapped), copy=True).add_(1).tolist() == [1, 2, 3, 4]


def test_read_only_memory_is_exported_as_such(mapped):
    x = braze.from_dlpack(mapped)
    assert not x.numpy().flags.writeable
    shared, copied = (x.__dlpack__(max_version=(1, 0), copy=copy) for copy in (None, True))
    assert (dlpack._flags(shared).value, dlpack._flags(copied).value) == (dlpack.READ_ONLY, dlpack.IS_COPIED)
    with pytest.raises(BufferError):
        x.__dlpack__()  # An unversioned capsule cannot say so.


def test_an_array_is_a_copy_only_when_allowed():
    x = braze.ones(2)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, np.float64, copy=False)
    assert np.asarray(x, np.float64).dtype == np.float64
    np.asarray(x, np.float32, copy=False)[0] = 3
    np.asarray(x, copy=True)[1] = 4
    assert x.tolist() == [3, 1]
