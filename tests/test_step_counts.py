"""An optimizer's step count is a tensor like any other, and its state is shared as PyTorch shares it."""

import copy

import pytest

import braze
from tests.scenarios import leaf, on_both
from tests.test_optim import OPTIMIZERS, problem, train

COUNTING = list({name: options for name, options in OPTIMIZERS if name != "SGD"}.items())
EDITS = {
    "zeroed": lambda lib, state: state["step"].zero_(),
    "through data": lambda lib, state: state["step"].data.fill_(7),
    "through numpy": lambda lib, state: state["step"].numpy().fill(9),
    "fractional": lambda lib, state: state["step"].mul_(0.1),
    "saturated": lambda lib, state: state["step"].fill_(2**24 - 1),
    "shared": lambda lib, state: state["step"].share_memory_(),
    "replaced": lambda lib, state: state.update(step=lib.tensor([5])),
    "a view": lambda lib, state: state.update(step=lib.arange(4.0)[2]),
}


@pytest.mark.parametrize(("name", "options"), COUNTING)
@on_both
def test_counting_is_in_place(lib, name, options):
    parameters, optimizer = problem(lib, name, options)
    train(parameters, optimizer, 1)
    state = optimizer.state[parameters[0]]
    step, view, kept, saved = (
        state["step"],
        state["step"].view(1),
        state["step"].clone(),
        optimizer.state_dict(),
    )
    train(parameters, optimizer, 3)
    yield list(state), type(step) is lib.Tensor, step is state["step"], saved["state"][0] is state
    yield step, view, kept, step._version, step * 2, str(step.dtype).partition(".")[2]
    for value in state.values():
        value.mul_(0.5)
    train(parameters, optimizer, 2)
    yield parameters, optimizer.state_dict()


@pytest.mark.parametrize("edit", EDITS)
@on_both
def test_an_edit_reaches_one_parameters_update(lib, edit):
    parameters = [leaf(lib, 3, seed=seed) for seed in range(3)]
    optimizer = lib.optim.Adam(parameters, 0.1)
    for round in range(5):
        for parameter in parameters:
            parameter.grad = parameter.detach().sin()
        optimizer.step()
        if round == 1:
            EDITS[edit](lib, optimizer.state[parameters[1]])
    yield parameters, [state["step"].tolist() for state in optimizer.state.values()]


@pytest.mark.parametrize("duplicate", [lambda state: state, copy.deepcopy])
@on_both
def test_loading_shares_the_tensors_that_it_is_given(lib, duplicate):
    first, second = problem(lib, "Adam", {}), problem(lib, "Adam", {})
    train(*first, 2)
    second[1].load_state_dict(duplicate(first[1].state_dict()))
    train(*second, 1)
    yield first[1].state_dict(), second[1].state_dict()


@pytest.mark.parametrize("fused", [False, True])
@on_both
def test_the_dtype_follows_the_default(lib, fused):
    lib.set_default_dtype(lib.float64)
    try:
        parameters, optimizer = problem(lib, "Adam", {"fused": fused})
        train(parameters, optimizer, 1)
    finally:
        lib.set_default_dtype(lib.float32)
    yield optimizer.state[parameters[0]]["step"].dtype is lib.float64


def test_a_plain_number_becomes_a_tensor():
    parameters, optimizer = problem(braze, "Adam", {})
    train(parameters, optimizer, 1)
    optimizer.state[parameters[0]]["step"] = 4
    train(parameters, optimizer, 1)
    assert repr(optimizer.state[parameters[0]]["step"]) == "tensor(5.)"


def test_counting_and_reading_the_count_launch_nothing():
    weight = leaf(braze, 3).realize()
    weight.grad = braze.arange(3.0).realize()
    optimizer = braze.optim.Adam([weight])
    optimizer.step()
    before = braze.debug.counters().kernels_launched
    for count in range(2, 6):
        optimizer.step()
        assert optimizer.state[weight]["step"].item() == count
    assert braze.debug.counters().kernels_launched - before == 4


@on_both
def test_hook_tables_are_live(lib):
    (parameters, optimizer), calls = problem(lib, "SGD", {}), []
    optimizer._optimizer_step_post_hooks["own"] = lambda *_: calls.append("put")
    optimizer.register_step_pre_hook(lambda *_: calls.append("registered"))
    train(parameters, optimizer, 1)
    optimizer._optimizer_step_pre_hooks.clear()
    train(parameters, optimizer, 1)
    yield calls, sorted(vars(optimizer))
