"""Get one batch from a dataset, in the main process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.tensor.tensors import Tensor
from braze.utils.data.collation import Collate, default_collate
from braze.utils.data.dataset import IterableDataset, Subset, TensorDataset, samples_at
from braze.utils.data.sampler import batches


def _behaves_as(dataset: Any, base: type) -> bool:
    return all(
        getattr(type(dataset), name, None) is getattr(base, name, None)
        for name in ("__getitem__", "__getitems__")
    )


def _gathered(dataset: Any, indices: Any) -> list[Tensor] | None:
    """Return a batch of a TensorDataset as one gather from each tensor, or None for other datasets."""
    while _behaves_as(dataset, Subset):
        if isinstance(dataset.indices, Tensor):
            indices = host_memory.read(dataset.indices)[np.asarray(indices)]
        else:
            indices = [dataset.indices[index] for index in indices]
        dataset = dataset.dataset
    if not _behaves_as(dataset, TensorDataset) or (array := np.asarray(indices)).dtype != np.int64:
        return None
    index = host_memory.from_array(array)
    return [tensor[index] for tensor in dataset.tensors]


@dataclass
class Fetcher:
    dataset: Any
    collate: Collate
    batched: bool
    batch_size: int
    drop_last: bool

    def start(self) -> Callable[[Any], Any]:
        """Begin a pass. The result maps a key to a batch; for a stream it raises StopIteration at the end."""
        if not isinstance(self.dataset, IterableDataset):
            return self._look_up
        stream: Iterator[Any] = iter(self.dataset)
        if self.batched:
            stream = batches(stream, self.batch_size, self.drop_last)
        return lambda _: self.collate(next(stream))

    def _look_up(self, key: Any) -> Any:
        if not self.batched:
            return self.collate(self.dataset[key])
        if self.collate is default_collate and (batch := _gathered(self.dataset, key)) is not None:
            return batch
        return self.collate(samples_at(self.dataset, key))
