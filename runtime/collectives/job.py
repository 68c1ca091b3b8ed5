"""This process's place in an MPI job: joining it, sharing the cores, and ending well or at once."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import traceback
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from braze.runtime import threads
from braze.runtime.collectives import progress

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
        self._share_cores(machine)
        machine.Free()
        # A communicator of braze's own leaves COMM_WORLD to scripts that use mpi4py themselves.
        self.everyone = Channel(self.world.Dup(), range(self.size), TIMEOUT_SECONDS)
        self.channels: list[Channel] = [self.everyone]
        self.process = os.getpid()
        progress.start_thread()
        atexit.register(self._leave)
        if self.size > 1:
            self.outer_hook, sys.excepthook = sys.excepthook, self._report

    def _share_cores(self, machine: Any) -> None:
        """Divide the cores among the ranks that may run on them, unless the user chose a number."""
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        sharing = sum(not own.isdisjoint(theirs) for theirs in machine.allgather(own))
        if not os.environ.get("OMP_NUM_THREADS") and threads.get_num_threads() == len(own):
            threads.set_num_threads(max(len(own) // sharing, 1))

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
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        print(f"braze: rank {self.rank} {reason}; ending the job", file=sys.stderr, flush=True)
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
