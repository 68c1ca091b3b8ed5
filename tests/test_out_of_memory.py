"""Whichever step of making a tensor finds no host memory, the error is OutOfMemoryError."""

import os

import numpy as np
import pytest

import braze
from tests import processes

# Each needs more than the 768 MiB that are left. `many` and `array` are views of one element.
CALLS = """
    t.rand(n); t.randn(n); t.randint(9, (n,)); t.randperm(n); t.rand_like(many); t.normal(0.0, 1.0, (n,))
    t.empty(n).exponential_(); t.empty(n).bernoulli_(0.5); t.bernoulli(many); t.poisson(many)
    t.binomial(many, many); t.multinomial(many, 1); t.multinomial(t.ones(2), n, True)
    t.nn.functional.dropout(many); t.distributions.Gamma(many, 1.0, validate_args=False).sample()
    t.tensor(array); t.from_numpy(array); t.as_tensor(array); t.tensor([array]); t.Tensor(array)
    t.utils.data.default_collate([array]); t.utils.data.default_collate([many]); t.zeros(n).share_memory_()
    (many + t.arange(n)).numpy(); t.unique(many)
    t.nonzero(many).numpy(); t.bincount(t.tensor([n])).numpy()
    t.masked_select(many, many > 0).numpy(); t.repeat_interleave(t.tensor([n])).numpy()
    t.sort(many)[1].numpy()
    t.linalg.inv(many[: 2**30].view(2**15, 2**15)).numpy(); t.histc(t.ones(2), n).numpy()
    t.linalg.svd(t.ones(2**15, 1)).U.numpy(); t.tril_indices(2**15, 2**15).numpy()
    t.ones(2)[many.long()].numpy(); t.zeros(n // 8).share_memory_()
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="the limit is Linux's")
def test_every_way_to_make_a_tensor():
    def child(calls):
        import resource

        n = 1 << 30
        names = {"t": braze, "n": n, "many": braze.full((1,), 0.5).realize().expand(n)}
        names["array"] = np.broadcast_to(np.float32(1), (n,))
        braze.linalg.inv(braze.eye(2) * 2).sum().item()
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (3 << 28), resource.RLIM_INFINITY))
        for call in calls:
            try:
                eval(call, names)
                print(call, "succeeded")
            except Exception as error:
                if type(error) is not braze.OutOfMemoryError:
                    print(call, repr(error))
        print(braze.rand(3).lt(1).sum().item())

    calls = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
    assert processes.run(child, calls, OMP_NUM_THREADS=1) == "3\n"


def test_the_workspace_of_a_host_step(monkeypatch):
    matrix = braze.eye(3) * 2
    with monkeypatch.context() as patch, pytest.raises(braze.OutOfMemoryError, match="cannot allocate"):
        patch.setattr(np.linalg, "svd", lambda *arguments, **options: np.empty(1 << 60, np.uint8))
        braze.linalg.svdvals(matrix).tolist()
    assert braze.linalg.svdvals(matrix).tolist() == [2, 2, 2]
