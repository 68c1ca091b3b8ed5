"""What fuses, what is cached and what is written in place, counted through `braze.debug`."""

import contextlib
import types

import networkx as nx
import numpy as np
import pytest
import torch

import braze
import braze.nn.functional as F
from braze import nn


@contextlib.contextmanager
def counted():
    change, before = types.SimpleNamespace(), braze.debug.counters()
    yield change
    after = braze.debug.counters()
    change.plans = after.plans_built - before.plans_built
    change.compiled = after.kernels_compiled - before.kernels_compiled
    change.launched = after.kernels_launched - before.kernels_launched


def stored(*shapes):
    return [braze.randn(shape).realize() for shape in shapes]


ONE_KERNEL = {
    "chain": (lambda a, b, c: ((a + b.exp()).t() * c).tanh().t() - a, (64, 100), (100,), (100, 1)),
    "reused value": (lambda a: (y := a.exp()) + y.T, (50, 50)),
    "softmax": (lambda x: x.softmax(-1), (3, 64, 100)),
    "softmax of columns": (lambda x: x.softmax(0), (64, 100)),
    "softmax by hand": (lambda x: (e := (x - x.amax(1, True)).exp()) / e.sum(1, True), (64, 100)),
    "layer norm": (lambda x, w, b: F.layer_norm(x, (100,), w, b), (4, 16, 100), (100,), (100,)),
    "linear relu": (lambda x, w, b: (x @ w + b).relu(), (64, 100), (100, 30), (30,)),
    "batched linear gelu": (lambda x, w, b: F.gelu(F.linear(x, w, b)), (4, 16, 100), (30, 100), (30,)),
    "one row": (lambda x, w, b: (x @ w + b).relu(), (1, 100), (100, 30), (30,)),
    "variance": (lambda x: x.var(0), (64, 100)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_fuses_into_one_kernel(name):
    function, *shapes = ONE_KERNEL[name]
    inputs = stored(*shapes)
    with counted() as change:
        function(*inputs).realize()
    assert change.launched == 1


@pytest.mark.usefixtures("fused")
def test_adam_is_at_most_one_kernel_per_parameter():
    parameters = [x.requires_grad_() for x in stored((30, 20), (30,), (5, 30), (5,))]
    optimizer = braze.optim.Adam(parameters)
    for _ in range(3):
        for parameter in parameters:
            (parameter.grad,) = stored(parameter.shape)
        with counted() as change:
            optimizer.step()
        assert 1 <= change.launched <= len(parameters)


@pytest.mark.parametrize("reads", ["before backward", "after step", "never"])
@pytest.mark.parametrize("update", ["Adam", "SGD", "by hand"])
def test_a_training_loop_stops_compiling(reads, update):
    model = nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
    optimizer = (braze.optim.Adam if update == "Adam" else braze.optim.SGD)(model.parameters(), lr=0.1)
    inputs, labels, kept = braze.randn(200, 12) * 2, braze.randint(3, (200,)), []

    def step(number):
        optimizer.param_groups[0]["lr"] = rate = 0.1 / (1 + number)
        optimizer.zero_grad()
        rows = slice(8 * number, 8 * number + 8)
        loss = F.cross_entropy(model(inputs[rows]), labels[rows])
        kept.append(loss.item() if reads == "before backward" else loss.detach())
        loss.backward()
        if update == "by hand":
            with braze.no_grad():
                for parameter in model.parameters():
                    parameter -= rate * parameter.grad
        else:
            optimizer.step()
        if reads == "after step":
            loss.item()

    for number in range(3):
        step(number)
    with counted() as change:
        for number in range(3, 20):
            step(number)
    assert (change.plans, change.compiled) == (0, 0)
    assert change.launched > 0


@pytest.mark.parametrize("first_length", [0, 1, 5])
@pytest.mark.parametrize("reads_early", [False, True])
@pytest.mark.usefixtures("fused")
def test_a_growing_sequence_shares_plans(first_length, reads_early):
    def losses(lib):
        random = np.random.default_rng(0)
        weight = lib.tensor(random.standard_normal((8, 8), np.float32), requires_grad=True)
        cache = lib.tensor(random.standard_normal((first_length, 8), np.float32))
        for _ in range(200):
            cache = lib.cat([cache, lib.tensor(random.standard_normal((1, 8), np.float32))])
            weight.grad = None
            loss = ((cache @ weight @ cache.T / 8).softmax(-1) @ cache).square().mean()
            early = loss.item() if reads_early else None
            loss.backward()
            yield [*weight.grad.view(-1).tolist(), early or loss.item()]

    with counted() as change:
        got = list(losses(braze))
    np.testing.assert_allclose(got, list(losses(torch)), rtol=1e-3, atol=1e-5)
    assert change.plans <= 6


def test_a_long_recurrence_runs_in_chunks_that_share_plans():
    def plans_for(steps, width):
        (weight, inputs), state = stored((width, width), (steps, 2, width)), braze.zeros(2, width)
        weight.requires_grad_()
        with counted() as change:
            for step in range(steps):
                state = (state @ weight * 0.1 + inputs[step]).tanh()
            state.sum().backward()
            assert weight.grad.isfinite().all()
        braze.runtime.realize.forget_plans()
        return change.plans

    assert plans_for(3000, 5) <= plans_for(1000, 5) + 2


def test_reading_the_loss_early_repeats_no_matmul():
    def products(reads):
        x, first, second = stored((20, 30), (30, 40), (40, 10))
        loss = ((x @ first.requires_grad_()).relu() @ second.requires_grad_()).square().sum()
        if reads:
            loss.item()
        loss.backward()
        return braze.debug.dump(first.grad, second.grad, stage="kernels").count("= dot")

    assert (products(reads=False), products(reads=True)) == (5, 3)


@pytest.mark.usefixtures("fused")
def test_updates_happen_in_place():
    (cache,), weight = stored((1000, 64)), braze.nn.Parameter(braze.randn(50, 50))
    optimizer, addresses = braze.optim.Adam([weight]), []
    for position in range(4):
        cache[position] += 1
        (braze.ones(3, 50) @ weight).sum().backward()
        optimizer.step()
        # Not through `data_ptr()`, which would pin them where they are.
        addresses.append(tuple(x._cell.node.buffer.address for x in (cache.realize(), weight)))
    assert len(set(addresses)) == 1
    cache[7] = 2.0
    with counted() as change:
        cache.realize()
    assert change.launched == 1


def test_a_named_broadcast_stays_out_of_memory():
    (line,) = stored((20_000,))
    square = line[:, None] * line
    assert square.sum().item() == pytest.approx(line.double().sum().item() ** 2, rel=1e-3, abs=1)
    assert "mul" in braze.debug.dump(square)


def test_unrelated_work_stays_pending():
    a, b = stored((9, 9), (9, 9))
    first, second = a @ a, b @ b
    first.realize()
    assert "matmul" in braze.debug.dump(second)


def test_dumps_run_nothing():
    x, w = stored((4, 5), (5, 6))
    y = (x @ w).softmax(1)
    expected = {
        "recorded": "softmax",
        "optimized": "exp(",
        "kernels": "reduce_max",
        "source": "define void",
        "asm": "kernel:",
    }
    with counted() as change:
        for stage, word in expected.items():
            assert word in braze.debug.dump(y, stage=stage)
        graph = braze.debug.graph(y)
    assert (change.plans, change.launched) == (0, 0)
    assert isinstance(graph, nx.MultiDiGraph) and nx.is_directed_acyclic_graph(graph)
    assert [data["shape"] for _, data in graph.nodes(data=True) if data["op"] == "matmul"] == [(4, 6)]
    with pytest.raises(ValueError, match="stage"):
        braze.debug.dump(y, stage="binary")
