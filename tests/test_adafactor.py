"""Adafactor takes PyTorch's steps, and keeps PyTorch's state."""

import copy
import io

import pytest
import torch

import braze
from tests.scenarios import assert_same, leaf, on_both, plain, raised
from tests.tiers import TIERS, in_tier

SHAPES = [(), (5,), (3, 4), (2, 1, 3)]
OPTIONS = [
    {}, {"lr": 0.9, "weight_decay": 0.1}, {"beta2_decay": -0.3, "d": 1.5, "maximize": True},
    {"eps": (2.0, 3.0), "foreach": True}, {"beta2_decay": 0, "eps": (0, 0), "d": 1},
]  # fmt: skip


def problem(lib, dtype=None, **options):
    parameters = [leaf(lib, *shape, dtype=dtype) for shape in SHAPES]
    return parameters, lib.optim.Adafactor(parameters, **options)


def train(optimizer, steps):
    for step in range(steps):
        optimizer.zero_grad()
        sum((p * p * (step + 1)).sum() for p in optimizer.param_groups[0]["params"]).backward()
        optimizer.step()


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@on_both
def test_steps(lib, options, tier):
    with in_tier(tier):
        parameters, optimizer = problem(lib, **options)
        train(optimizer, 4)
        yield parameters, optimizer.state_dict(), repr(optimizer)
        yield [list(state) for state in optimizer.state.values()]


@on_both(rtol=1e-12, atol=0)
def test_double_precision_and_a_scheduled_tensor_rate(lib):
    parameters, optimizer = problem(
        lib, lib.float64, lr=lib.tensor(0.125, dtype=lib.float64), weight_decay=0.5
    )
    schedule = lib.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(3):
        train(optimizer, 1)
        schedule.step()
    yield parameters, optimizer.state_dict()


@pytest.mark.parametrize("size", [0, 1e-9, 1e-5])
@on_both
def test_gradients_that_vanish_or_are_missing(lib, size):
    parameters, optimizer = problem(lib)
    for parameter in parameters[1:]:
        parameter.grad = parameter.detach() * size
    yield optimizer.step(lambda: 3), parameters, optimizer.state_dict()


@on_both
def test_refused_options(lib):
    for options in [
        {"lr": -1}, {"lr": lib.ones(2)}, {"beta2_decay": 0.1}, {"eps": (-1, 1)}, {"eps": (None, -1)},
        {"eps": 1e-3}, {"eps": (1, None)}, {"d": 0.5}, {"weight_decay": -1}, {"differentiable": True},
    ]:  # fmt: skip
        assert (error := raised(problem, lib, **options))
        yield error


@on_both
def test_resuming_from_a_state_dict(lib):
    (_, first), (parameters, second) = problem(lib, d=2), problem(lib)
    train(first, 2)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    train(second, 2)
    yield parameters, second.state_dict()


@pytest.mark.parametrize(("writer", "reader"), [(torch, braze), (braze, torch)])
def test_resuming_in_the_other_library(writer, reader):
    (parameters, optimizer), file = problem(writer), io.BytesIO()
    train(optimizer, 2)
    writer.save(optimizer, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    train(optimizer, 2)
    train(loaded, 2)
    assert_same(plain(loaded.param_groups[0]["params"]), plain(parameters), "the parameters")
