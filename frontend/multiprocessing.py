"""Python's own `multiprocessing`. Tensors cross between processes by value, and `mpiexec` starts ranks."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from typing import Any

from braze.runtime.collectives import launch


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Call `fn` as one of the `nprocs` ranks that `mpiexec` has started on this machine."""
    started = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if launch.under_mpiexec() else 1
    if nprocs != started:
        raise RuntimeError(
            f"multiprocessing.spawn: braze leaves starting ranks to MPI. The script asks for {nprocs} and "
            f"has {started}; run it unchanged with: {launch.command_for(nprocs)}"
        )
    if not join:
        raise NotImplementedError("multiprocessing.spawn: join=False is not supported")
    fn(launch.join().local_rank if started > 1 else 0, *args)


start_processes = spawn


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(multiprocessing, name)
