"""A sampler that gives each process its own share of a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from itertools import cycle, islice

import braze
from braze.utils.data.sampler import Sampler, batch_count


def _from_process_group(query: str) -> int:
    if not braze.distributed.is_initialized():
        raise ValueError("DistributedSampler needs num_replicas and rank: there is no process group")
    return int(getattr(braze.distributed, query)())


class DistributedSampler(Sampler[int]):
    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = _from_process_group("get_world_size") if num_replicas is None else num_replicas
        self.rank = _from_process_group("get_rank") if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"invalid rank {self.rank}: it must be in [0, {self.num_replicas - 1}]")
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.seed, self.epoch = seed, 0
        self.num_samples = batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = braze.Generator().manual_seed(self.seed + self.epoch)
            order = braze.randperm(len(order), generator=generator).tolist()
        # The order wraps around, so that all shares are equal.
        return islice(cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
