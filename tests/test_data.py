import collections
import gc
import multiprocessing
import os
import random
import time

import numpy as np
import pytest

import braze
from tests.scenarios import on_both, raised

Pair = collections.namedtuple("Pair", "left right")


def table(lib):
    return lib.utils.data.TensorDataset(lib.arange(22.0).view(11, 2), lib.arange(11))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": None},
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 4, "shuffle": True, "drop_last": True},
        {"batch_size": 4, "collate_fn": lambda samples: samples[-1]},
        {"batch_size": 1, "batch_sampler": [[3, 1], [-1]]},
        {"batch_size": 4, "shuffle": True, "num_workers": 2},
        {"batch_size": 2, "shuffle": True, "num_workers": 2, "persistent_workers": True},
    ],
)
@on_both
def test_batches_and_the_random_stream(lib, options):
    loader = lib.utils.data.DataLoader(table(lib), **options)
    yield len(loader), next(iter(loader))
    for _ in range(2):
        yield list(loader), lib.rand(1)


@on_both
def test_samplers(lib):
    data, generator = lib.utils.data, lib.Generator().manual_seed(3)
    for sampler in (
        data.RandomSampler(range(5), num_samples=12),
        data.RandomSampler(range(5), generator=generator),
        data.RandomSampler(range(5), True, 40),
        data.SubsetRandomSampler([4, 8, 15, 16]),
        data.WeightedRandomSampler([0.1, 0, 3, 1], 9),
        data.WeightedRandomSampler([0.1, 2, 3, 1], 3, replacement=False),
        data.BatchSampler(range(7), 3, False),
    ):
        yield len(sampler), list(sampler), list(sampler)
    for options in ({}, {"drop_last": True}, {"shuffle": False}):
        sampler = data.distributed.DistributedSampler(range(7), 3, 2, **options)
        sampler.set_epoch(4)
        yield len(sampler), list(sampler)


@on_both
def test_splitting_and_joining(lib):
    data = lib.utils.data
    first, second = data.random_split(table(lib), [0.7, 0.3])
    inner = data.random_split(first, [3, 5], lib.Generator().manual_seed(1))[1]
    picked = data.Subset(table(lib), lib.tensor([5, 2, 7]))
    for dataset in (first, inner, picked, second + inner, data.StackDataset(a=second, b=range(3))):
        yield len(dataset), dataset[-1], list(data.DataLoader(dataset, 4, shuffle=True))
    yield list(data.DataLoader(picked, batch_sampler=[(1,), (2, 0)]))
    yield raised(data.random_split, first, [1, 2]), raised(data.TensorDataset, lib.ones(2), lib.ones(3))


@on_both
def test_a_subclass_keeps_its_own_getitem(lib):
    class Doubled(lib.utils.data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] * 2

    yield list(lib.utils.data.DataLoader(Doubled(lib.arange(5.0)), 2))


@on_both
def test_collation(lib):
    collate = lib.utils.data.default_collate
    samples = [
        {"a": n, "b": n / 2, "c": str(n), "d": np.full(2, n, np.int16), "e": np.float32(n), "f": n > 0}
        | {"g": Pair(lib.ones(2, dtype=lib.bfloat16) * n, ["x", n]), "h": lib.ones(1, requires_grad=True)}
        for n in range(3)
    ]
    yield collate(samples), type(collate(samples)["g"]), lib.utils.data.default_convert(samples[1])
    for bad in (
        [lib.ones(1), lib.ones(2)],
        [np.ones(1), np.ones(2)],
        [[1], [1, 2]],
        [None],
        [np.array(["a"])],
    ):
        yield raised(collate, bad)


@pytest.mark.parametrize("workers", [0, 2])
@on_both
def test_streams(lib, workers):
    class Uneven(lib.utils.data.IterableDataset):
        def __iter__(self):
            info = lib.utils.data.get_worker_info()
            if info is None:
                return iter(range(5))
            return ((info.id, info.seed, lib.rand(1), random.random()) for _ in range(3 + 6 * info.id))

    yield list(lib.utils.data.DataLoader(Uneven(), 2, num_workers=workers))
    yield raised(len, lib.utils.data.DataLoader(Uneven()))
    yield raised(lib.utils.data.DataLoader, Uneven(), shuffle=True)


@on_both
def test_bad_loader_options(lib):
    for options in (
        {"batch_size": 0},
        {"num_workers": -1},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"persistent_workers": True},
        {"prefetch_factor": 2},
    ):
        yield raised(lib.utils.data.DataLoader, [1], **options)
    yield raised(lib.utils.data.DataLoader, [], shuffle=True)


def test_an_endless_sampler_is_read_lazily():
    loader = braze.utils.data.DataLoader(table(braze), 2, sampler=iter(lambda: 3, None))
    assert next(iter(loader))[1].tolist() == [3, 3]


def test_a_tensor_dataset_is_indexed_once_per_batch(monkeypatch):
    keys, index = [], braze.Tensor.__getitem__
    monkeypatch.setattr(braze.Tensor, "__getitem__", lambda x, key: keys.append(key) or index(x, key))
    next(iter(braze.utils.data.DataLoader(braze.utils.data.Subset(table(braze), range(9)), 8)))
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: os._exit(3), RuntimeError, "exited unexpectedly with exit code 3"),
        (lambda: [][0], IndexError, "Caught IndexError in DataLoader worker process 0"),
        (lambda: b"\xff".decode(), RuntimeError, "Caught UnicodeDecodeError"),
        (lambda: time.sleep(60), RuntimeError, "timed out"),
    ],
)
def test_a_failing_worker_raises(fault, error, message):
    timeout = 0.3 if message == "timed out" else 0
    loader = braze.utils.data.DataLoader(
        range(4), num_workers=1, collate_fn=lambda _: fault(), timeout=timeout
    )
    with pytest.raises(error, match=message):
        list(loader)


def test_workers_stop_when_a_pass_is_abandoned():
    gc.collect()
    before = set(multiprocessing.active_children())
    large = braze.utils.data.TensorDataset(braze.ones(40, 100_000))
    for (batch,) in braze.utils.data.DataLoader(large, 4, num_workers=2):
        assert batch.shape == (4, 100_000)
        assert len(set(multiprocessing.active_children()) - before) == 2
        break
    assert set(multiprocessing.active_children()) <= before
