"""Datasets, samplers and the loader that batches them."""

from braze.utils.data.collation import default_collate, default_convert
from braze.utils.data.dataloader import DataLoader
from braze.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from braze.utils.data.distributed import DistributedSampler
from braze.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from braze.utils.data.workers import get_worker_info
from braze.compat.spellings import add_module, extend

add_module(f"{__name__}._utils", __path__=[])
add_module(f"{__name__}._utils.collate", default_collate=default_collate, default_convert=default_convert)
add_module(f"{__name__}._utils.worker", get_worker_info=get_worker_info)
extend(__name__)
