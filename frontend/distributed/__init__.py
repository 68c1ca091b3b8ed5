"""Training across processes and machines, with PyTorch's calls. `mpiexec` starts the ranks."""

import os
from typing import Any

from braze.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_gather_single,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    gather,
    irecv,
    isend,
    recv,
    reduce,
    reduce_scatter,
    reduce_scatter_single,
    scatter,
    send,
)
from braze.distributed.groups import (
    Backend,
    GroupMember,
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    new_group,
)
from braze.distributed.transfers import Work
from braze.runtime.collectives.progress import DistError
from braze.compat.spellings import supplied

__all__ = [
    "Backend", "DistError", "GroupMember", "ProcessGroup", "ReduceOp", "Work", "all_gather",
    "all_gather_object", "all_gather_single", "all_reduce", "barrier", "broadcast", "broadcast_object_list",
    "destroy_process_group", "gather", "get_backend", "get_rank", "get_world_size", "group",
    "init_process_group", "irecv", "is_available", "is_gloo_available", "is_initialized", "is_mpi_available",
    "is_nccl_available", "is_torchelastic_launched", "isend", "new_group", "recv", "reduce", "reduce_scatter",
    "reduce_scatter_single", "scatter", "send",
]  # fmt: skip

DistBackendError = DistError
group = GroupMember
ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]
all_gather_into_tensor, reduce_scatter_tensor = all_gather_single, reduce_scatter_single


def is_available() -> bool:
    """True, so that a script goes on to `init_process_group`, which says what to install if need be."""
    return True


# A script may name any of these backends.
is_gloo_available = is_mpi_available = is_nccl_available = is_available


def is_torchelastic_launched() -> bool:
    """True under `mpiexec`, where the runner sets torchrun's variables."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def __getattr__(name: str) -> Any:
    return supplied(__name__, name)
