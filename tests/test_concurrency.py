"""Python threads, forks, idling and exit."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
import braze.nn.functional as F
from braze import nn
from tests import processes


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def train(seed, table):
    """Every thread also reads `table`, which is pending when they begin."""
    random = np.random.default_rng(seed)
    model = nn.Sequential(nn.Linear(64, 96), nn.BatchNorm1d(96), nn.Tanh(), nn.Linear(96, 4))
    for parameter in model.parameters():
        parameter.data = braze.tensor(random.standard_normal(parameter.shape, np.float32) / 8)
    optimizer = braze.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    labels, results = braze.tensor(random.integers(0, 4, 128)), []
    for step in range(25):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(table[step : step + 128]), labels)
        loss.backward()
        optimizer.step()
        with braze.no_grad():
            results.append(model(table[:128]).mean().item() if step % 5 == 0 else loss.item())
    return np.concatenate([results, *(x.numpy().ravel() for x in model.state_dict().values())])


def test_eight_threads_train_as_one_does(frequent_switches):
    def table():
        return (braze.arange(160 * 64.0).view(160, 64) ** 2 % 97).sin()

    expected = [train(seed, table()) for seed in range(8)]
    with ThreadPoolExecutor(8) as threads:
        got = list(threads.map(train, range(8), [table()] * 8))
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_one_thread_reads_what_another_left_pending(frequent_switches):
    def advance(x):
        for _ in range(3):
            x.mul_(2).sub_(1)
        return x

    with ThreadPoolExecutor(4) as threads:
        made = threads.map(advance, [braze.full((50,), float(n)).realize() for n in range(200)])
        assert [x.sum().item() for x in made] == [50 * (8 * n - 7) for n in range(200)]


def test_grad_mode_is_per_thread():
    x, together = braze.ones(1, requires_grad=True), threading.Barrier(2)

    def tracks(mode):
        with mode():
            together.wait()
            result = (x * 2).requires_grad
            together.wait()
        return result

    with braze.no_grad(), ThreadPoolExecutor(2) as threads:
        assert threads.submit(braze.is_grad_enabled).result()
        assert list(threads.map(tracks, [braze.no_grad, braze.enable_grad])) == [False, True]


def test_a_forked_child_computes_while_the_parent_does():
    def child():
        import os
        import threading
        import warnings

        def product(size):
            x = braze.full((size, size), 2.0).realize()
            return (x @ x).unique().tolist() == [4 * size]

        def work():
            while not done.is_set():
                assert product(300)

        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of any fork among threads.
        braze.set_num_threads(3)
        assert product(300)
        done, pending = threading.Event(), braze.arange(5.0).realize().mul_(2)
        threading.Thread(target=work).start()
        for _ in range(6):
            if not (process := os.fork()):
                right = product(300) and product(211) and pending.tolist() == [0, 2, 4, 6, 8]
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            print(os.waitpid(process, 0)[1], end="")
        done.set()

    assert processes.run(child) == "000000"


def test_idle_workers_sleep():
    def child():
        import os
        import pathlib
        import time

        def activity():
            """Each worker's state, and how often it has been on a processor."""
            lines = [pathlib.Path(f"/proc/self/task/{n}/status").read_text().splitlines() for n in workers]
            return [line for own in lines for line in own if "State" in line or "ctxt_switches" in line]

        x, others = braze.ones(400, 400), set(os.listdir("/proc/self/task"))
        braze.set_num_threads(4)
        assert (x @ x.tril()).max().item() == 400
        workers = set(os.listdir("/proc/self/task")) - others
        while sum("sleeping" in line for line in activity()) < 3:
            time.sleep(0.01)
        time.sleep(0.1)  # One may have been asleep on the mutex, on its way to the real wait.
        before = activity()
        time.sleep(0.5)
        assert len(workers) == 3 and activity() == before

    processes.run(child)


@pytest.mark.parametrize("state", ["spinning", "pending", "computing"])
def test_exit_never_hangs(state):
    def child(state):
        import threading

        def work():
            while True:
                (x @ x).realize()
                began.set()

        braze.set_num_threads(4)
        x, began = braze.ones(400, 400).realize(), threading.Event()
        child.kept = (x @ x).realize()
        if state == "pending":
            child.kept = x @ x
        if state == "computing":
            threading.Thread(target=work, daemon=True).start()
            began.wait()
        print("done")

    assert processes.run(child, state) == "done\n"
