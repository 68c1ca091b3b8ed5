# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from braze.nn.parallel.data_parallel import data_parallel as data_parallel
from . import distributed as distributed
from braze.nn.parallel.data_parallel import DataParallel as DataParallel
from braze.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel
