"""Run a script as one rank of `mpiexec`.

A rank that is killed cannot say so, and MPICH's launcher names only a process id. So each rank runs as the
child of a small supervisor, which reports how it ended.
"""

from __future__ import annotations

import atexit
import contextlib
import mmap
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from braze.runtime import cores
from braze.runtime.collectives import environment, job, output
from braze.runtime.collectives.progress import DistError

# What MPICH and its derivatives, Open MPI and PMIx launchers set.
RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK")
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# Launchers send these to a rank's whole process group, so the rank gets its own.
GROUP_SIGNALS = (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
FORWARDING_SECONDS = 0.3  # For the launcher to pass a message on.


def _from_launcher(variables: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in variables if name in os.environ), None)


def launched_rank() -> int | None:
    return _from_launcher(RANK_VARIABLES)


def under_mpiexec() -> bool:
    return launched_rank() is not None


def command_for(ranks: int) -> str:
    """Return the line that runs this script on several ranks."""
    return f"mpiexec -n {ranks} python -m braze run {shlex.join(sys.argv)}"


def join() -> job.Job:
    joined = job.join()
    if (size := _from_launcher(SIZE_VARIABLES)) not in (None, joined.size):
        raise DistError(
            f"mpiexec started {size} ranks, but MPI sees {joined.size}: "
            "use the mpiexec that belongs to the MPI library which mpi4py loads"
        )
    return joined


@contextlib.contextmanager
def as_rank() -> Iterator[None]:
    """Join the job, with the environment that scripts expect. A failure in the block ends all ranks."""
    if _from_launcher(SIZE_VARIABLES) == 1:
        # Schedulers start any program this way, and one that stays alone should need no MPI.
        environment.set_variables(environment.Place(), environment.meeting_point(1))
        environment.share_cores([cores.allowance()], 0)
        yield
        return
    _fork_under_supervisor(_from_launcher(RANK_VARIABLES))
    try:
        joined = join()
    except DistError as error:
        sys.exit(f"braze: {error}")
    chosen = environment.meeting_point(joined.place.machines) if joined.rank == 0 else None
    environment.set_variables(joined.place, joined.world.bcast(chosen))
    try:
        yield
    except SystemExit as ending:
        if ending.code in (None, 0) or os.getpid() != joined.process:
            raise
        if not isinstance(ending.code, int):
            print(ending.code, file=sys.stderr)
        status = (ending.code % 256 or 1) if isinstance(ending.code, int) else 1
        joined.abort(f"exited with status {status}", status)


def _end(rank: int | None, supervisor: int, how: str, status: int) -> NoReturn:
    output.announce_end(rank, how)
    # MPICH's launcher sees a rank end only once all that the rank started has closed its descriptors.
    if os.getpgrp() == supervisor:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.killpg(supervisor, signal.SIGTERM)
    # Hydra, MPICH's launcher, can miss that closing, so it is also told in the words of the PMI-1 protocol.
    if "PMI_FD" in os.environ:
        with contextlib.suppress(OSError):
            os.write(int(os.environ["PMI_FD"]), f"cmd=abort exitcode={status}\n".encode())
        time.sleep(FORWARDING_SECONDS)
    os._exit(status)


def _fork_under_supervisor(rank: int | None) -> None:
    """Return in the child only."""
    supervisor, (lifeline, held_end), left = os.getpid(), os.pipe(), mmap.mmap(-1, 1)
    if child := os.fork():
        _supervise(rank, child, left)
    os.close(held_end)
    atexit.register(left.__setitem__, 0, 1)

    def follow_supervisor() -> None:
        os.read(lifeline, 1)
        _end(rank, supervisor, "was killed", 1)

    threading.Thread(target=follow_supervisor, name="braze lifeline", daemon=True).start()


def _supervise(rank: int | None, child: int, left: mmap.mmap) -> NoReturn:
    for number in GROUP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def pass_on(number: int, frame: object) -> None:
        # This is how Open MPI ends the ranks that are not to blame.
        if environment.under_open_mpi():
            output.withhold_reason()
        os.kill(child, number)

    signal.signal(signal.SIGTERM, pass_on)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        _end(rank, os.getpid(), f"was killed by signal {-status} ({signal.strsignal(-status)})", 128 - status)
    if status > 0:
        _end(rank, os.getpid(), f"exited with status {status}", status)
    if not left[0]:
        # The launcher would kill the other ranks, and yet report success.
        _end(rank, os.getpid(), "exited without leaving the job", 1)
    os._exit(0)
