"""Long runs, long chains and large tensors. Growth is judged by counting, never by timing."""

import gc
import sys

import numpy as np
import pytest
import torch

import braze
from braze.runtime import realize
from tests import processes

long = pytest.mark.long


@pytest.mark.parametrize("steps", [1000, pytest.param(50_000, marks=long)])
@pytest.mark.parametrize("style", ["reads", "never reads", "keeps losses", "by hand"])
def test_memory_is_flat(style, steps):
    def child(style, steps):
        import gc
        import pathlib
        import sys

        from braze import nn

        def usage():
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
            return np.array([pages * 4096, gc.collect(), sys.getallocatedblocks()])

        gc.disable()  # Nothing may wait for the cycle collector.
        model = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 4))
        optimizer, labels = braze.optim.Adam(model.parameters()), braze.arange(64) % 4
        kept, total = [], braze.zeros(())
        for step in range(-200, steps):
            if step == 0:
                before = usage()
            optimizer.param_groups[0]["lr"] = rate = 1 / (1000 + step)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(braze.rand(64, 32) + labels[:, None]), labels)
            loss.backward()
            if style == "by hand":
                with braze.no_grad():
                    for parameter in model.parameters():
                        parameter -= rate * parameter.grad
            else:
                optimizer.step()
            total += loss.item() if style == "reads" else loss.detach()
            kept += [loss.detach()] * (style == "keeps losses")
        (grown_bytes, _, grown_objects), garbage = (after := usage()) - before, after[1]
        assert garbage < 500, garbage
        # A kept loss costs its own objects. The activations behind it would be 50 kB.
        assert grown_bytes < (1 << 20) + 1500 * len(kept), grown_bytes
        assert grown_objects < 500 + 20 * len(kept), grown_objects
        assert loss.item() < total.item() / steps

    processes.run(child, style, steps, OMP_NUM_THREADS=1)


def chain(library, length):
    x = y = library.linspace(-1, 1, 8, dtype=library.float64).requires_grad_()
    for _ in range(length // 4):
        y = (y + (y * 0.5).sin() * 1e-5).clone()
    y.sum().backward()
    return [*y.tolist(), *x.grad.tolist()]


def recurrence(library, steps):
    random = np.random.default_rng(0)
    weight = library.tensor(random.standard_normal((16, 16)) / 8, requires_grad=True)
    inputs = library.tensor(random.standard_normal((steps, 2, 16)), requires_grad=True)
    state, loss = library.zeros(2, 16, dtype=library.float64), 0
    for row in inputs:
        state = (state @ weight + row).tanh()
        loss = loss + state.square().mean()
    loss.backward()
    return [loss.item(), *weight.grad.view(-1).tolist(), *inputs.grad[0, 0].tolist()]


def work_of(function, length):
    """Count the calls that Python makes, to its own functions and to C's, and the kernels that run."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    realize.settle()
    before = braze.debug.counters().kernels_launched
    sys.setprofile(count)
    try:
        function(braze, length)
    finally:
        sys.setprofile(None)
    return np.array([calls, braze.debug.counters().kernels_launched - before])


@pytest.mark.parametrize(
    ("function", "length"), [(chain, 20_000), (recurrence, 2000), pytest.param(chain, 200_000, marks=long)]
)
def test_long_computations_cost_in_proportion(function, length, tier):
    np.testing.assert_allclose(function(braze, length), function(torch, length), rtol=1e-9, atol=1e-12)
    function(braze, length // 10)  # So that both have their plans.
    assert (work_of(function, length) <= 12 * work_of(function, length // 10)).all()


def test_a_long_tape_is_freed_without_recursion():
    y = braze.ones(2, requires_grad=True)
    for _ in range(50_000):
        y = y + 1
    assert y.tolist() == [50_001] * 2
    del y
    gc.collect()


LARGE = (1 << 31) + 1003


def test_more_elements_than_32_bits_count():
    def child(size):
        x = braze.zeros(size, dtype=braze.uint8)
        x[-2], x[5] = 7, 3
        x.realize()
        assert x[-3:].tolist() == [0, 7, 0]
        assert x[braze.tensor([size - 2, 5, 1 << 31])].tolist() == [7, 3, 0]
        assert (x.sum().item(), x.argmax().item()) == (10, size - 2)
        assert (x == 0).sum().item() == size - 2
        assert x[1:].view(2, -1)[:, -2].tolist() == [0, 7]

    processes.run(child, LARGE)


@long
def test_every_kind_of_kernel_past_32_bits():
    def child(rows, columns):
        x = braze.zeros(rows, columns, dtype=braze.bfloat16)
        x[-1] = 1
        x[-1, -2] = 4
        x.index_put_((braze.tensor([rows - 2]), braze.tensor([3])), braze.tensor(2, dtype=x.dtype))
        x.realize()
        assert x.sum(0)[:5].tolist() == [1, 1, 1, 3, 1]
        assert x.amax(1)[-3:].tolist() == [0, 2, 4]
        assert x.T.argmax().item() == (columns - 1) * rows - 1
        picks = braze.eye(columns, dtype=x.dtype)[:, [3, columns - 2, 0]].realize()
        assert (x @ picks).realize()[-2:].tolist() == [[2, 0, 0], [1, 4, 1]]
        assert x.flip(0).realize()[:2, 3].tolist() == [1, 2]
        assert x.cumsum(1).realize()[-2:, 4].tolist() == [2, 5]
        assert x.view(-1).float().sum().item() == columns + 5
        assert (braze.arange(rows * columns) % 1000 == 0).sum().item() == -(-rows * columns // 1000)

    processes.run(child, (1 << 21) + 3, 1025)


REFUSED = {
    "cannot allocate": "t.empty(2**45); t.zeros(2**23, 2**23); t.arange(2**45); t.eye(2**23); "
    "t.randn(2**45); t.nn.Linear(2**22, 2**22); t.ones(2).repeat(2**45).numpy()",
    "overflow": "t.zeros(2**40, 2**40); t.zeros(2**64); t.ones(1).expand(2**40, 2**40); "
    "t.ones(2).repeat(2**62); t.ones(0).view(0, 2**40, 2**40); t.nn.functional.pad(t.ones(2), (0, 2**62))",
    "at most 64 dimensions": "t.zeros([1] * 65); t.zeros([1] * 64)[None]; t.stack([t.zeros([1] * 64)])",
}


@pytest.mark.parametrize(
    ("source", "cause"), [(source, cause) for cause, all in REFUSED.items() for source in all.split("; ")]
)
def test_the_impossible_is_refused(source, cause):
    with pytest.raises(RuntimeError, match=cause):
        eval(source, {"t": braze})
    realize.settle()
    assert braze.ones([1] * 63 + [2]).mul(2).sum().item() == 4
