"""Printing, types, storages, exchange with other libraries, names and switches."""

import numpy as np
import pytest
import torch

import braze
from tests.oracle import DTYPES, rows

PRINTED = """
t.tensor(1.5); t.tensor(-3); t.tensor([True, False]); t.zeros(0); t.zeros(2, 0).long(); t.zeros(2, 2)
t.eye(2).half()
t.tensor([1e-5, 1.0]); t.tensor([1.0, 2000.0]); t.tensor([1e9]); t.tensor([0.5, 0.0, -0.0, nan, -inf])
t.tensor([nan, 1.0])
t.tensor([0.0, 1e-40]); t.tensor([1e300, 0.0], dtype=t.double); t.arange(40); t.arange(2000.0)
t.rand(3, 17).double()
t.rand(40, 40); t.rand(7, 2, 100); t.arange(24).view(2, 1, 3, 4).int(); t.rand(8, requires_grad=True)
t.rand(3).bfloat16()
t.rand(7).double().requires_grad_(); t.nn.Parameter(t.ones(2)); t.rand(1001, 1) * 100
t.ones(1).expand(10**5, 10**5)
"""
OPTIONS = [
    {},
    {"precision": 1, "linewidth": 30},
    {"sci_mode": True},
    {"sci_mode": False},
    {"threshold": 5, "edgeitems": 1},
    {"profile": "short"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("source", rows(PRINTED))
def test_printing(source, options):
    texts = []
    for library in (braze, torch):
        library.manual_seed(0)
        library.set_printoptions(**options)
        try:
            texts.append(str(eval(source, {"t": library, "nan": np.nan, "inf": np.inf})))
        finally:
            library.set_printoptions(profile="default")
    assert texts[0].replace("braze.", "torch.") == texts[1]


@pytest.mark.parametrize(
    "source",
    rows("""
    f"{t.tensor(1.256):.1f} {t.tensor([2])} {t.tensor(3)}"; "%d" % t.tensor(3.7); [4, 5][t.tensor([1])]
    2 in t.arange(3)
    t.ones(1).type(); isinstance(t.ones(1), t.FloatTensor); isinstance(t.ones(1), t.LongTensor)
    t.ones(2, 3).nbytes
    t.finfo().eps; t.finfo(t.bfloat16).max; t.finfo(t.half).tiny; t.iinfo(t.int8); t.finfo(t.half)
    t.result_type(t.ones(1).int(), 1.5)
    t.arange(6)[2:].storage().tolist(); t.ones(3)[1:].untyped_storage().nbytes(); t.ones(1).layout
    t.ones(1).device
    (x := t.ones(3, 4))[1].data_ptr() - x.data_ptr()
    (y := (x := t.ones(2)).clone()).data_ptr() == x.data_ptr()
    t.zeros(0).set_(t.arange(6.0).storage(), 1, (2, 2), (1, 2)); np.exp(t.zeros(2))
    np.asarray(t.ones(2), np.int8)
    t.ones(1, 2, 3, 4).contiguous(memory_format=t.channels_last).is_contiguous(memory_format=t.channels_last)
    """),
)
def test_queries(source):
    got, want = (str(eval(source, {"t": library, "np": np})) for library in (braze, torch))
    assert got.replace("braze.", "torch.") == want


def test_default_dtype_reaches_calls_already_seen():
    counts = braze.arange(3)
    before = counts / 2
    braze.set_default_dtype(braze.float64)
    try:
        assert {(counts / 2).dtype, braze.tensor(0.1).dtype, braze.rand(1).dtype} == {braze.float64}
    finally:
        braze.set_default_dtype(braze.float32)
    assert (before.dtype, before.tolist()) == (braze.float32, [0, 0.5, 1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("as_capsule", [False, True])
@pytest.mark.parametrize(("source", "target"), [(braze, torch), (torch, braze)])
def test_dlpack_shares_memory(source, target, as_capsule, dtype):
    original = source.zeros(3, 4, dtype=getattr(source, dtype))
    part = original[1:, ::2].t()
    other = target.from_dlpack(source.utils.dlpack.to_dlpack(part) if as_capsule else part)
    other[0] = 1
    original[2, 2] = 1
    assert other.tolist() == part.tolist() == [[1, 1], [0, 1]]
    assert str(other.dtype).endswith(dtype)


def test_subclass_of_tensor():
    class Tagged(braze.Tensor):
        pass

    leaf = braze.ones(2, requires_grad=True)
    tagged = (leaf * 2).as_subclass(Tagged)
    tagged.sum().backward()
    assert (type(tagged), leaf.grad.tolist(), repr(Tagged([1]))) == (Tagged, [2, 2], "Tagged([1.])")


def test_names_follow_operations_and_keep_gradients():
    x = braze.ones(2, 3, names=("row", "col"), requires_grad=True)
    weights = braze.ones(3, 4).refine_names("col", "out")
    assert (x @ weights).names == braze.mm(x, weights).names == ("row", "out")
    assert braze.sum(x, "col").names == x.max("col").indices.names == x[:, 0].names == ("row",)
    assert (braze.ones(3) * x).softmax("col").t().names == ("col", "row")
    assert type(x.rename(None)) is braze.Tensor
    (x * 2).sum().backward()
    assert x.grad.tolist() == [[2] * 3] * 2


def test_switches():
    assert braze.compile(len) is braze.compile(mode="max-autotune")(len) is len
    braze.backends.cuda.matmul.allow_tf32 = True
    assert (braze.runtime.settings.allow_tf32, braze.get_float32_matmul_precision()) == (True, "high")
    braze.set_float32_matmul_precision("highest")
    assert not braze.backends.cuda.matmul.allow_tf32
    assert not braze.backends.mps.is_available()
