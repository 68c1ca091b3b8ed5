"""The DataLoader and its iterators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any, Generic

import braze
from braze.utils.data.collation import Collate, default_collate, default_convert, pinned
from braze.utils.data.dataset import Dataset as Dataset
from braze.utils.data.dataset import IterableDataset, Sample
from braze.utils.data.fetching import Fetcher
from braze.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count, draw_seed
from braze.utils.data.sampler import Sampler as Sampler
from braze.utils.data.workers import EXHAUSTED, FAILED, WorkerPool
from braze.utils.data.workers import get_worker_info as get_worker_info

FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class DataLoader(Generic[Sample]):
    """Batches always arrive in order."""

    _ready = False
    _pool: WorkerPool | None = None

    def __init__(
        self,
        dataset: Dataset[Sample] | Sequence[Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Collate | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streams = isinstance(dataset, IterableDataset)
        ordered = bool(shuffle) or sampler is not None
        if min(num_workers, timeout) < 0:
            raise ValueError(
                f"DataLoader: num_workers {num_workers} and timeout {timeout} must not be negative"
            )
        if prefetch_factor is not None and prefetch_factor < 1:
            raise ValueError(f"DataLoader: prefetch_factor {prefetch_factor} must be positive")
        if not num_workers and (prefetch_factor or persistent_workers or multiprocessing_context):
            raise ValueError(
                "DataLoader: prefetch_factor, persistent_workers and multiprocessing_context "
                "need num_workers > 0"
            )
        if streams and (ordered or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset takes no shuffle, sampler or batch_sampler")
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: sampler and shuffle exclude each other")
        if batch_sampler is not None and (batch_size != 1 or ordered or drop_last):
            raise ValueError("DataLoader: batch_sampler excludes batch_size, shuffle, sampler and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: drop_last needs a batch_size")
        if streams:
            sampler = repeat(None)
        elif sampler is None:
            sized: Any = dataset
            sampler = RandomSampler(sized, generator=generator) if shuffle else SequentialSampler(sized)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._ready = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self._ready and name in FIXED:
            raise ValueError(f"{name} cannot be changed after a DataLoader is made")
        super().__setattr__(name, value)

    @property
    def _dataset_kind(self) -> int:
        return int(isinstance(self.dataset, IterableDataset))

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self._index_sampler)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]

    def __iter__(self) -> _BaseDataLoaderIter:
        keys = iter(self._index_sampler)
        batched = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.batch_size or 1, self.drop_last)
        if self._pool is not None and self._pool.close.alive:
            self._pool.restart(self.timeout)
            return _MultiProcessingDataLoaderIter(self, keys, self._pool)
        # Drawn even with no workers to seed, so that the random stream is PyTorch's.
        seed = draw_seed(self.generator)
        if not self.num_workers:
            return _SingleProcessDataLoaderIter(self, keys, fetcher)
        pool = WorkerPool(fetcher, self.num_workers, seed, self.worker_init_fn, self.multiprocessing_context)
        if self.persistent_workers:
            self._pool = pool
        return _MultiProcessingDataLoaderIter(self, keys, pool)


class _BaseDataLoaderIter(Iterator[Any]):
    def __init__(self, loader: DataLoader[Any], keys: Iterator[Any]) -> None:
        self._loader, self._keys = loader, keys

    def __len__(self) -> int:
        return len(self._loader)

    def _delivered(self, batch: Any) -> Any:
        return pinned(batch) if self._loader.pin_memory and braze.cuda.is_available() else batch


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any], keys: Iterator[Any], fetcher: Fetcher) -> None:
        super().__init__(loader, keys)
        self._fetch = fetcher.start()

    def __next__(self) -> Any:
        return self._delivered(self._fetch(next(self._keys)))


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Workers take turns: each is asked for a new batch as it delivers one."""

    def __init__(self, loader: DataLoader[Any], keys: Iterator[Any], pool: WorkerPool) -> None:
        super().__init__(loader, keys)
        self._pool = pool
        for worker in list(range(loader.num_workers)) * (loader.prefetch_factor or 2):
            self._request(worker)

    def _request(self, worker: int) -> None:
        for key in self._keys:
            self._pool.request(worker, key)
            break

    def __next__(self) -> Any:
        while self._pool.turns:
            worker = self._pool.turns[0]
            outcome, content = self._pool.receive(self._loader.timeout)
            if outcome != EXHAUSTED:
                self._request(worker)
                if outcome == FAILED:
                    raise content
                return self._delivered(content)
        if not self._loader.persistent_workers:
            self._pool.close()
        raise StopIteration


# As braze 0.1 pickled them.
_InProcess, _FromWorkers = _SingleProcessDataLoaderIter, _MultiProcessingDataLoaderIter
