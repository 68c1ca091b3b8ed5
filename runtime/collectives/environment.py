"""What a rank takes from its launcher and gives to its script: threads, and torchrun's variables."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Sequence
from typing import NamedTuple

from braze.runtime import cores, threads

DEFAULT_PORT = 29500


class Place(NamedTuple):
    """Where a rank stands among all ranks and on its machine, and where that stands among the machines."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    machine: int = 0
    machines: int = 1


def under_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_RANK" in os.environ


def share_cores(neighbours: Sequence[cores.Allowance], local_rank: int) -> None:
    """Divide the cores among the ranks of this machine, unless the user chose a number."""
    own = neighbours[local_rank]
    if not os.environ.get("OMP_NUM_THREADS") and threads.get_num_threads() == threads.default_count(own):
        threads.set_num_threads(threads.default_count(own, neighbours))
    # Other launchers bind ranks only when they are told to.
    if local_rank == 0 and under_open_mpi():
        _warn_of_binding(own, len(neighbours))


def _warn_of_binding(own: cores.Allowance, ranks: int) -> None:
    unbound = cores.unbound_allowance()
    wanted = (
        threads.get_num_threads() if os.environ.get("OMP_NUM_THREADS") else unbound.share([unbound] * ranks)
    )
    if len(own.cores) < min(wanted, len(unbound.cores)):
        print(
            f"braze: Open MPI has bound each rank to {len(own.cores)} of this machine's {len(unbound.cores)} "
            f"cores, where it could use {wanted}; pass --bind-to none to mpiexec",
            file=sys.stderr,
        )


def meeting_point(machines: int) -> dict[str, str]:
    """Choose, on rank 0, the variables that all ranks share. braze itself listens on no such port."""
    port = DEFAULT_PORT
    # A free port, for scripts that open something on it. A machine with no network has none.
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    chosen = {
        "MASTER_ADDR": "localhost" if machines == 1 else socket.gethostname(),
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": os.urandom(16).hex(),
    }
    return {name: os.environ.get(name, value) for name, value in chosen.items()}


def set_variables(place: Place, shared: dict[str, str]) -> None:
    numbers = {
        "RANK": place.rank, "WORLD_SIZE": place.size,
        "LOCAL_RANK": place.local_rank, "LOCAL_WORLD_SIZE": place.local_size,
        "GROUP_RANK": place.machine, "GROUP_WORLD_SIZE": place.machines,
        "ROLE_RANK": place.rank, "ROLE_WORLD_SIZE": place.size,
        "TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_MAX_RESTARTS": 0,
    }  # fmt: skip
    os.environ.update({name: str(number) for name, number in numbers.items()}, ROLE_NAME="default", **shared)
