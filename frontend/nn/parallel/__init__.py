"""Wrappers for several devices. In one process, a model runs on one."""

from braze.nn.parallel.data_parallel import DataParallel, data_parallel
from braze.nn.parallel.distributed import DistributedDataParallel
