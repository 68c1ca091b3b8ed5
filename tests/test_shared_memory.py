"""Memory that NumPy, other threads, other processes or raw addresses can see, and what keeps memory alive."""

import ctypes
import os
import signal

import numpy as np
import pytest

import braze
from braze import debug
from braze.core.recording import host_memory
from braze.runtime import realize
from tests.fuzz.state_names import bytes_kept_by, together
from tests.scenarios import on_both, raised

WRITES = [
    "x[rows] = new",
    "x[rows, 1:3] = 7.0",
    "x[rows, rows] = new[:, 0]",
    "x[mask] = 2.0",
    "x[mask[:, 0]] = 2.0",
    "x.index_put_((twice,), new, accumulate=True)",
    "x.index_add_(0, twice, new, alpha=2)",
    "x.index_copy_(0, rows, new)",
    "x.index_fill_(0, twice, -1.0)",
    "x.index_reduce_(0, twice, new, 'amax')",
    "x.scatter_(0, rows[:, None].expand(2, 5), new)",
    "x.scatter_add_(0, twice[:, None].expand(2, 5), new)",
    "x.scatter_reduce_(0, twice[:, None].expand(2, 5), new, 'mean', include_self=False)",
    "x.put_(rows, new[0, :2])",
    "x.masked_fill_(mask, 3.0)",
    "x.masked_scatter_(mask, new)",
    "x.t()[rows] = new[:, :1]",
    "x[1::2][rows // 2] = new",
]


def written(lib, write, array):
    names = {
        "x": lib.from_numpy(array),
        "new": lib.arange(10.0).view(2, 5) - 40,
        "rows": lib.tensor([4, 1]),
        "twice": lib.tensor([3, 3]),
        "mask": lib.arange(30).view(6, 5) % 7 == 0,
    }
    exec(write, names)
    return names["x"]


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize("write", WRITES)
@on_both
def test_indexed_writes_reach_the_array(lib, write):
    array = np.arange(30, dtype=np.float32).reshape(6, 5)
    yield written(lib, write, array)._version, array


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.usefixtures("fused")
def test_indexed_writes_leave_the_rest_to_others(write, monkeypatch):
    """Someone else writes an element that the call does not name, after each computation."""
    array, run_job, others = np.zeros((6, 5), np.float32), realize.run_job, []

    def interleaved(*arguments):
        run_job(*arguments)
        others.append(len(others) + 1.0)
        array[2, 3] = others[-1]

    monkeypatch.setattr(realize, "run_job", interleaved)
    written(braze, write, array)
    assert array[2, 3] == others[-1]


@on_both
def test_an_indexed_write_has_a_gradient_and_checks_its_indices(lib):
    array, new = np.ones((4, 2), np.float32), lib.ones(2, 2, requires_grad=True)
    table = lib.from_numpy(array)
    yield raised(table.__setitem__, lib.tensor([1, 2]) * 2, 5.0)
    array[:] = 1
    table[lib.tensor([3, 0])] = new * 3
    (table * lib.arange(8).view(4, 2)).sum().backward()
    yield array, new.grad


@pytest.mark.parametrize("share", [braze.from_numpy, lambda array: braze.tensor(array).share_memory_()])
def test_threads_that_read_shared_memory_leave_it_alone(share, monkeypatch):
    monkeypatch.setattr(host_memory, "SNAPSHOT_BYTES", 0)
    original = np.arange(4096, dtype=np.float32).reshape(64, 64) % 5
    shared = share(original.copy())
    sums = together(
        lambda k: {((shared + k).sum() if n % 2 else shared.sum() + 4096 * k).item() for n in range(300)}
    )
    assert sums == [{original.sum() + 4096 * k} for k in range(3)]
    assert shared.tolist() == original.tolist()


@on_both
def test_an_address_stays_valid_and_writable(lib):
    x = lib.arange(4.0) + 1
    before, raw = x * 1, (ctypes.c_float * 4).from_address(x.data_ptr())
    x.mul_(2)
    yield list(raw)
    raw[1] = -5.0
    yield x + 0, before, x[2:].data_ptr() - x.data_ptr()


def test_comparing_addresses_keeps_a_tensor_lazy():
    x = braze.rand(8)
    assert x.data_ptr() == x.view(2, 4).data_ptr() and len({x.data_ptr(), x[1:].data_ptr()}) == 2
    launched = debug.counters().kernels_launched
    x.add_(1)
    assert debug.counters().kernels_launched == launched


def test_kept_parts_let_go_of_their_parents(monkeypatch):
    monkeypatch.setattr(realize, "WATCHED_BYTES", 1 << 20)
    weight, kept, wanted = braze.rand(64, 1024), [], []
    for _ in range(40):
        hidden = braze.rand(64, 64) @ weight
        kept.append(hidden[:, 0].clone())
        wanted.append([row[0] for row in hidden.tolist()])
    assert bytes_kept_by(kept) < 2 << 20
    assert [part.tolist() for part in kept] == wanted


@pytest.mark.parametrize("moment", ["select", "run_job"])
@pytest.mark.usefixtures("fused")
def test_a_signal_handler_may_read_tensors_in_the_middle_of_a_realize(moment, monkeypatch):
    weight, seen, original = braze.zeros(3, 11 + len(moment)).realize(), [], getattr(realize, moment)

    def signalling(*arguments):
        monkeypatch.setattr(realize, moment, original)
        os.kill(os.getpid(), signal.SIGUSR1)
        return original(*arguments)

    realize.forget_plans()
    usual = signal.signal(signal.SIGUSR1, lambda *_: seen.append(weight.max().item()))
    try:
        weight.add_(1).mul_(3)
        monkeypatch.setattr(realize, moment, signalling)
        assert weight.min().item() == 3
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert seen == [3] and weight.max().item() == 3
