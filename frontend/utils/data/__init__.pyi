# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import collation as collation
from . import dataloader as dataloader
from . import dataset as dataset
from . import distributed as distributed
from . import fetching as fetching
from . import sampler as sampler
from . import workers as workers
from braze.utils.data.collation import default_collate as default_collate
from braze.utils.data.collation import default_convert as default_convert
from braze.utils.data.dataloader import DataLoader as DataLoader
from braze.utils.data.dataset import ChainDataset as ChainDataset
from braze.utils.data.dataset import ConcatDataset as ConcatDataset
from braze.utils.data.dataset import Dataset as Dataset
from braze.utils.data.dataset import IterableDataset as IterableDataset
from braze.utils.data.dataset import StackDataset as StackDataset
from braze.utils.data.dataset import Subset as Subset
from braze.utils.data.dataset import TensorDataset as TensorDataset
from braze.utils.data.dataset import random_split as random_split
from braze.utils.data.distributed import DistributedSampler as DistributedSampler
from braze.utils.data.sampler import BatchSampler as BatchSampler
from braze.utils.data.sampler import RandomSampler as RandomSampler
from braze.utils.data.sampler import Sampler as Sampler
from braze.utils.data.sampler import SequentialSampler as SequentialSampler
from braze.utils.data.sampler import SubsetRandomSampler as SubsetRandomSampler
from braze.utils.data.sampler import WeightedRandomSampler as WeightedRandomSampler
from braze.utils.data.workers import get_worker_info as get_worker_info
