"""This process's place in an MPI job: joining it, sharing the cores, and ending well or at once."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import traceback
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from braze.runtime import cores
from braze.runtime.collectives import environment, output, progress

if TYPE_CHECKING:
    from braze.runtime.collectives.channel import Channel

# PyTorch's default.
TIMEOUT_SECONDS = 1800.0
MISSING = (
    "distributed training needs braze's mpi extra: run `pip install '.[mpi]'` in your clone of braze, "
    "and `pip install mpich` if the machine has no MPI"
)


def _load_mpi() -> Any:
    try:
        from mpi4py import MPI
    # mpi4py raises RuntimeError when it finds no MPI library.
    except (ImportError, RuntimeError) as error:
        raise progress.DistError(f"{MISSING} ({str(error).splitlines()[0]})") from None
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise progress.DistError("braze needs an MPI library that supports MPI_THREAD_SERIALIZED")
    return MPI


class Job:
    def __init__(self) -> None:
        library = _load_mpi()
        from braze.runtime.collectives.channel import Channel

        self.world = library.COMM_WORLD
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        machine = self.world.Split_type(library.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank: int = machine.Get_rank()
        self.local_size: int = machine.Get_size()
        environment.share_cores(machine.allgather(cores.allowance()), self.local_rank)
        # Each machine goes by its lowest rank.
        own = machine.bcast(self.rank)
        machines = sorted(set(self.world.allgather(own)))
        self.place = environment.Place(
            self.rank, self.size, self.local_rank, self.local_size, machines.index(own), len(machines)
        )
        machine.Free()
        # A communicator of braze's own leaves COMM_WORLD to scripts that use mpi4py themselves.
        self.everyone = Channel(self.world.Dup(), range(self.size), TIMEOUT_SECONDS)
        self.channels: list[Channel] = [self.everyone]
        self.process = os.getpid()
        progress.start_thread()
        atexit.register(self._leave)
        if self.size > 1:
            self.outer_hook, sys.excepthook = sys.excepthook, self._report

    def _report(self, kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        if os.getpid() != self.process:
            self.outer_hook(kind, error, frames)
            return
        if self.outer_hook is sys.__excepthook__:
            lines = "".join(traceback.format_exception(kind, error, frames)).splitlines(keepends=True)
            sys.stderr.write("".join(f"[rank{self.rank}]: {line}" for line in lines))
        else:
            self.outer_hook(kind, error, frames)
        self.abort(f"raised {kind.__name__}", 1)

    def abort(self, reason: str, status: int) -> NoReturn:
        """End every rank now."""
        output.flush_streams()
        output.announce_end(self.rank, reason)
        self.world.Abort(status)
        os._exit(status)

    def _leave(self) -> None:
        if os.getpid() != self.process:
            return
        try:
            for departure in [channel.leave() for channel in self.channels]:
                departure.wait()
            progress.raise_unseen_error()
        except progress.DistError as error:
            self.abort(f"failed in {error}", 1)
        progress.stop_thread()


@functools.cache
def join() -> Job:
    """Start MPI. Outside `mpiexec`, the job is this process alone."""
    return Job()
