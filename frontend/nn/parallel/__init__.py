"""Wrappers for several devices. In one process, a model runs on one."""

from braze.compat.spellings import extend as _extend
from braze.nn.parallel.data_parallel import DataParallel, data_parallel
from braze.nn.parallel.distributed import DistributedDataParallel

_extend(__name__)
