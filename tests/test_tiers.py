"""Work runs call by call until its fusion is earned. What that costs is counted, never timed."""

import gc
import random
import sys
import threading

import numpy as np
import pytest
import torch

import braze
from braze import debug, nn
from braze.core.recording import calls
from braze.runtime import call_plans, plans, realize, settings
from braze.runtime.cpu import executor
from tests import processes
from tests.oracle import assert_same, compare, uniform
from tests.test_plans import counted, stored

pytestmark = pytest.mark.skipif(
    settings.backend != "llvm" or settings.tier is not None, reason="it counts the LLVM backend's choices"
)


@pytest.fixture(autouse=True)
def fresh_start():
    realize.settle()
    realize.forget_plans()


def chain(x):
    for _ in range(4):
        x = (x * 1.5 + 1).tanh()
    return x


def launches(function):
    with counted() as change:
        function()
    return change.launched


def test_fusion_is_earned_by_repeating():
    (x,) = stored((50,))
    counts = [launches(lambda: chain(x).tolist()) for _ in range(400)]
    assert (counts[0], counts[-1]) == (12, 1) and counts == sorted(counts, reverse=True)


def test_fusion_is_earned_by_size_or_asked_for():
    small, large = stored((50,), (4 << 20,))
    assert launches(lambda: chain(large).amax().item()) <= 2
    assert launches(chain(small).realize) == 1


def test_bits_depend_on_neither_the_disk_cache_nor_the_clock(tmp_path):
    def child(pause):
        import time

        braze.manual_seed(0)
        x, sums = braze.randn(40, 33), []
        for _ in range(300):
            time.sleep(pause)
            x = (x * 1.1 + x.mean(0) / 3).sin() / x.std()
            sums.append(x.sum().item())
        print(sums)

    cold, warm, slow = (processes.run(child, pause, BRAZE_CACHE_DIR=tmp_path) for pause in (0, 0, 0.002))
    assert cold == warm == slow


def test_deterministic_bits_do_not_depend_on_reads():
    def trained(reads):
        braze.manual_seed(0)
        model, x = nn.Sequential(nn.Linear(9, 33), nn.GELU(), nn.LayerNorm(33)), braze.randn(20, 9)
        optimizer = braze.optim.Adam(model.parameters(), 0.01)
        for _ in range(120):
            optimizer.zero_grad()
            loss = (model(x) * 1.3 + 0.1).square().mean()
            if reads:
                loss.realize()
            loss.backward()
            optimizer.step()
        return [parameter.tolist() for parameter in model.parameters()]

    braze.use_deterministic_algorithms(True)
    try:
        assert trained(False) == trained(True)
    finally:
        braze.use_deterministic_algorithms(False)


def test_a_new_size_traces_and_builds_nothing(monkeypatch):
    def step(t, rows):
        x = (t.arange(rows * 6.0).view(rows, 6) / rows).requires_grad_()
        picked = x[x[:, 0] > 1].softmax(1)[t.arange(rows // 2)]
        (t.cat([picked, x[3:]]) @ t.ones(6, 7)).square().mean().backward()
        return x.grad

    for rows in range(20, 40):
        step(braze, rows).tolist()
    monkeypatch.setattr(calls.Call, "run_body", None)
    with counted() as change:
        for rows in range(40, 70):
            assert_same(step(braze, rows), step(torch, rows))
    assert change.plans == 0


@pytest.mark.parametrize("join", ["cat", "stack", "pad_sequence"])
def test_any_count_of_pieces_is_one_launch(join):
    def joined(t, count):
        lengths = [4 if join == "stack" else 2 + position % 5 for position in range(count)]
        pieces = [t.tensor(np.full((length, 3), length + 0.5)) for length in lengths]
        return (t.nn.utils.rnn.pad_sequence if join == "pad_sequence" else getattr(t, join))(pieces)

    for count in range(20, 30):
        joined(braze, count).tolist()
    with counted() as change:
        for count in (37, 200):
            assert_same(joined(braze, count), joined(torch, count))
    assert change.plans == 0 and change.launched <= 2 * 4


@pytest.mark.parametrize("cut", ["x.unbind(1)", "x.split([1, 2] * 13 + [1], 1)", "x.t().chunk(20)"])
def test_many_pieces_have_gradients_of_any_order(cut):
    def penalty(t, x):
        return sum((piece**3).sum() * position for position, piece in enumerate(eval(cut)) if position % 3)

    compare(penalty, uniform(2, 40, dtype="float64"), derivatives=2)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_new_length_compiles_nothing(kind, packed):
    def step(t, length):
        t.manual_seed(0)
        layer, x = getattr(t.nn, kind)(5, 6, 2, bidirectional=True), t.randn(length, 3, 5)
        if packed:
            x = t.nn.utils.rnn.pack_padded_sequence(x, [length - 3, length, 4], enforce_sorted=False)
        output = layer(x)[0]
        (output.data if packed else output).square().mean().backward()
        return [parameter.grad for parameter in layer.parameters()]

    for length in (8, 9):
        assert_same(step(braze, length), step(torch, length))
    with counted() as change:
        for length in (12, 31):
            assert_same(step(braze, length), step(torch, length))
    assert change.plans == change.compiled == 0


@pytest.mark.parametrize(
    "write",
    [
        "x[1, :, 7] = row",
        "x[2, :, 3:4, 1:] = 2.0",
        "x.transpose(0, 2)[5, :, 1] += row",
        "x.view(3, -1)[1, 10:50:2] = 1.0",
        "x[0][:, t.tensor([4, 9])] = row[:, None]",
        "x[1].index_add_(1, t.tensor([4, 4]), t.ones(4, 2, 8))",
    ],
)
def test_a_write_moves_only_what_it_writes(write, tier):
    scopes = [
        {"t": t, "x": t.zeros(3, 4, 500, 8) + 1, "row": t.arange(32.0).view(4, 8)} for t in (braze, torch)
    ]
    braze.realize(scopes[0]["x"], scopes[0]["row"])
    buffer = scopes[0]["x"]._cell.node.buffer
    with debug.trace() as trace:
        for scope in scopes:
            exec(write, scope)
    assert scopes[0]["x"]._cell.node.buffer is buffer
    assert 0 < sum(kernel.typical.bytes for kernel in trace.kernels) < 4096
    assert_same(scopes[0]["x"], scopes[1]["x"])


@pytest.mark.parametrize(
    "single",
    [
        lambda x: x.view(len(x), -1, x.shape[1]),
        lambda x: x.view(len(x), x.shape[1], -1),
        lambda x: x[:, ::64, None],
        lambda x: x.unfold(1, x.shape[1] - 1, 2).sum(2, keepdim=True),
    ],
)
def test_a_size_that_works_out_to_one_broadcasts(single, tier):
    """Over symbols such a size is a quotient, whose form does not show that it is 1."""
    for rows, columns in (2, 44), (3, 20), (5, 9), (6, 11), (7, 13):
        results = []
        for library in braze, torch:
            x = library.arange(rows * columns * 1.0).reshape(rows, columns).clone().requires_grad_()
            y = single(x) * library.arange(rows * columns**2 * 1.0).view(rows, columns, columns).cos()
            results.append([y.detach().numpy(), library.autograd.grad(y.sum(), x)[0].numpy()])
        for actual, expected in zip(*results):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


def test_a_cheap_bad_index_raises_at_the_call():
    x = braze.ones(4)
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        x[braze.arange(3) * 3]
    assert x.tolist() == [1] * 4


def test_compiling_stalls_no_other_thread(monkeypatch):
    (x,), compiling, finished = stored((30,)), threading.Event(), threading.Event()
    expected, original, waits = (x + x).tolist(), executor.CpuExecutor.kept_plan, []

    def slow(*arguments):
        compiling.set()
        waits.append(finished.wait(60))
        return original(*arguments)

    monkeypatch.setattr(executor.CpuExecutor, "kept_plan", slow)
    thread = threading.Thread(target=lambda: x.erf().tolist())
    thread.start()
    assert compiling.wait(60) and (x + x).tolist() == expected
    finished.set()
    thread.join()
    assert waits == [True]


def test_plans_are_bounded_by_their_memory(tier, monkeypatch):
    cache = call_plans._plans if tier == "calls" else plans._families
    (x,) = stored((30,))
    x.round(decimals=1).tolist()
    monkeypatch.setattr(cache, "budget", 4 * cache.weight)
    for decimals in range(2, 12):
        x.round(decimals=decimals).tolist()
    assert 1 < len(cache) <= 4 and cache.weight <= cache.budget


def test_graphs_that_never_repeat_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(realize._steps, "budget", 200 << 10)
    layer, leaf = nn.Linear(8, 4), braze.ones(1, 4)
    optimizer, shapes = braze.optim.SGD(layer.parameters(), 0.01), random.Random(0)

    def tree(leaves):
        if leaves == 1:
            return leaf
        left = shapes.randrange(1, leaves)
        return layer(braze.cat([tree(left), tree(leaves - left)], 1)).tanh()

    def blocks_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            tree(12).sum().backward()
            optimizer.step()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(300)
    assert blocks_after(900) - before < 10_000


def test_later_loader_workers_compile_nothing(tmp_path):
    def child():
        class Samples(braze.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                before = braze.debug.counters().kernels_compiled
                (braze.rand(3, 9).flip(1) * 2).sum().item()
                return braze.debug.counters().kernels_compiled - before

        loader = braze.utils.data.DataLoader(Samples(), None, num_workers=1, multiprocessing_context="fork")
        print(sum(loader) > 0, sum(loader))

    assert processes.run(child, BRAZE_CACHE_DIR=tmp_path) == "True 0\n"


def test_a_trace_names_the_tier_and_counts_every_call(tmp_path):
    (x,) = stored((50,))
    with debug.trace() as trace:
        for _ in range(100):
            x.exp().sum().item()
        chain(x).realize()
    text = trace.explain()
    assert "100 call by call: a few small calls" in text and "1 fused: it was asked for" in text
    assert {own.name: own.count for own in trace.lone_calls.values()} == {"exp": 100, "sum": 100}
    assert sum(plan.runs for plan in trace.plans) < 50 and 0 < trace.overhead < trace.seconds
    page = trace.report(tmp_path / "out.html").read_text()
    assert "100 call by call" in page and " tracing, " in page
