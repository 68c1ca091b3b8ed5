"""Ctrl-C, late errors and failed allocations leave every tensor right, and training able to go on."""

import functools
import itertools
import signal
import sys

import numpy as np
import pytest

import braze
import braze.nn.functional as F
from braze import nn
from braze.backends.llvm import compiler
from braze.runtime import completion, memory, realize
from braze.runtime.cpu import kernels
from tests import processes


@pytest.fixture(autouse=True)
def nothing_pending():
    realize.settle()


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def one_kernel_at_a_time(monkeypatch):
    """Treat small kernels as long ones are treated."""
    monkeypatch.setattr(completion, "BATCH_WORK", 0)
    realize.forget_plans()
    yield
    realize.forget_plans()


def updates(array):
    """Record work that overwrites its inputs kernel after kernel, with a check and a host step before."""
    random = np.random.default_rng(0)
    x, w = (array(random.standard_normal((12, 12))) for _ in range(2))
    rows = x[(w[0] > 0) * 3]
    x *= 0.5
    x += 1
    product = x @ w
    w -= product
    x += w.sum(0)
    return x, w, product, rows


def assert_updated(tensors):
    for got, want in zip(tensors, updates(np.array), strict=True):
        np.testing.assert_allclose(got.tolist(), want, rtol=1e-12, atol=1e-12)


def interrupted_at(moment, function):
    """Send SIGINT at the nth call or line, and say whether the function lasted that long."""
    events = itertools.count()

    def trace(frame, event, argument):
        # Python never runs a handler between `try:` and its block, or between a block and its `__exit__`.
        if frame.f_code is realize.realize.__code__:
            return None
        if event != "exception" and next(events) == moment:
            signal.raise_signal(signal.SIGINT)
        return trace

    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert next(events) <= moment, "the interrupt was lost"
    return False


def test_an_interrupt_anywhere_in_a_plan_loses_nothing(one_kernel_at_a_time):
    assert_updated(braze.realize(*(tensors := updates(braze.tensor))) or tensors)
    for moment in itertools.count():
        tensors = updates(braze.tensor)
        stopped = interrupted_at(moment, lambda: braze.realize(*tensors))  # noqa: B023
        # Other work comes first, with the same arena, and is interrupted too.
        other = braze.tensor(np.ones((12, 12)))
        other = (other @ other) @ other
        interrupted_at(moment % 12, other.realize)
        assert other.sum().item() == 12**4
        assert_updated(tensors)
        if not stopped:
            break
    assert moment > 40


def test_an_interrupt_while_planning_loses_nothing(monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "0")
    for moment in (10 * 3**power for power in itertools.count()):
        tensors = updates(braze.tensor)
        realize.forget_plans()
        stopped = interrupted_at(moment, functools.partial(braze.realize, *tensors))
        assert_updated(tensors)
        if not stopped:
            break
    assert moment > 30_000


def test_an_interrupt_while_compiling_waits_for_one_kernel(monkeypatch):
    def emit(*arguments, real=compiler._emit, **options):
        begun.append(arguments)
        signal.raise_signal(signal.SIGINT)
        return real(*arguments, **options)

    tensors, begun = updates(braze.tensor), []
    realize.forget_plans()
    kernels.load.cache_clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("BRAZE_CACHE_MEGABYTES", "0")
        patch.setattr(compiler, "_emit", emit)
        braze.realize(*tensors)
    assert len(begun) == 1
    assert_updated(tensors)


def test_an_interrupt_in_a_long_plan_waits_for_one_kernel():
    """The handler counts the native calls that are left, each time that it gets a chance to run."""

    def child():
        import operator
        import signal

        from braze.runtime import completion

        def stop_midway(number, frame):
            if completion.due and not seen:
                left = operator.length_hint(completion.due[0][0].rest.__reduce__()[1][1])
                if 0 < left < 36:
                    seen.append(left)
                    raise KeyboardInterrupt

        x, turn, seen = braze.eye(1024).realize(), braze.eye(1024).roll(1, 1).realize(), []
        x *= 2
        for _ in range(40):
            x = x @ turn
        signal.signal(signal.SIGALRM, stop_midway)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        try:
            x.realize()
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert seen[0] > 20, seen
        np.testing.assert_array_equal(x.numpy(), 2 * np.roll(np.eye(1024), 40, 1))

    processes.run(child)


def test_freeing_a_small_buffer_runs_no_python():
    """Python would drop a KeyboardInterrupt that is raised there."""
    buffers, calls = [memory.allocate(100)], []
    address = buffers[0].address
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    buffers.clear()
    sys.setprofile(None)
    assert "call" not in calls
    assert memory.allocate(100).address == address


OPTIMIZERS = {
    "Adam": lambda parameters: braze.optim.Adam(parameters, 0.1),
    "SGD": lambda parameters: braze.optim.SGD(parameters, 0.1, momentum=0.9),
}


class Model(nn.Module):
    """The gradient of `offset` does not depend on the call that fails."""

    def __init__(self, spare):
        super().__init__()
        self.table, self.head, self.offset = nn.Embedding(5, 4), nn.Linear(4, 3), nn.Parameter(braze.ones(3))
        self.spare = nn.ParameterList(braze.ones(2) for _ in range(spare))

    def forward(self, tokens, fault):
        # A product keeps the index from being computed, and refused, at the call.
        scale = braze.full((4, 1), 9 if fault == "index" else 1) @ braze.ones(1, dtype=braze.int64)
        hidden = self.table(tokens * scale)
        if fault == "allocation":
            tall = hidden.view(-1)[:2].expand(1 << 23, 2)
            hidden = hidden + ((tall @ tall.T) @ tall).mean()
        loss = F.cross_entropy(self.head(hidden), tokens % 3) + self.offset.square().sum()
        return loss + braze.stack(list(self.spare)).square().sum() if len(self.spare) else loss


def trained(optimizer, faults, set_to_none=True, reads=False, spare=0):
    braze.manual_seed(0)
    model, tokens = Model(spare), braze.tensor([0, 4, 2, 1])
    optimizer = OPTIMIZERS[optimizer](model.parameters())
    for fault in faults:
        try:
            optimizer.zero_grad(set_to_none)
            loss = model(tokens, fault)
            if reads:
                loss.item()
            loss.backward()
            optimizer.step()
        except (IndexError, braze.OutOfMemoryError) as error:
            assert type(error) is {"index": IndexError, "allocation": braze.OutOfMemoryError}.get(fault)
            assert fault != "index" or __file__ in str(error)
        else:
            assert fault is None
    states = [value for state in optimizer.state_dict()["state"].values() for value in state.values()]
    return np.concatenate([x.detach().numpy().ravel() for x in (*model.parameters(), *states)])


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize("fault", ["index", "allocation"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("options", [{}, {"set_to_none": False}, {"reads": True}], ids=str)
def test_training_goes_on_as_if_a_failed_step_had_not_been(fault, optimizer, options):
    got = trained(optimizer, [fault, None, None, fault, fault, None], **options)
    np.testing.assert_allclose(got, trained(optimizer, [None] * 3, **options), rtol=1e-5, atol=1e-7)


def test_a_step_that_fails_when_it_is_cut_into_chunks_is_undone(monkeypatch, tier):
    monkeypatch.setattr(realize, "PENDING_NODES", 28)
    got = trained("Adam", [None, "index", None], spare=8)
    np.testing.assert_allclose(got, trained("Adam", [None, None], spare=8), rtol=1e-5, atol=1e-7)


def test_a_result_that_does_not_fit_can_be_read_once_it_does(monkeypatch):
    def refuse(capacity):
        raise braze.OutOfMemoryError(f"cannot allocate {capacity} bytes")

    result = braze.ones(300, 300).realize() @ braze.ones(300, 777).realize()
    memory.SizeClass.empty_all()
    with monkeypatch.context() as patch, pytest.raises(braze.OutOfMemoryError):
        patch.setattr(memory, "_fresh_block", refuse)
        result.realize()
    assert result.unique().tolist() == [300]
