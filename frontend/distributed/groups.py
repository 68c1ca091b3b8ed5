"""Process groups."""

from __future__ import annotations

import datetime
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from braze.runtime.collectives import job, launch
from braze.runtime.collectives.progress import DistError

if TYPE_CHECKING:
    from braze.runtime.collectives.channel import Channel


class Backend(str):
    """The names that scripts give. Whichever they choose, MPI carries host tensors."""

    GLOO, NCCL, MPI = "gloo", "nccl", "mpi"


class ProcessGroup:
    def __init__(self, channel: Channel, backend: str) -> None:
        self.channel, self.backend = channel, backend
        launch.join().channels.append(channel)
        _groups.append(self)

    def rank(self) -> int:
        return self.channel.rank

    def size(self) -> int:
        return self.channel.size

    def position_of(self, rank: int, name: str) -> int:
        """Return the place in this group of a rank of the whole job."""
        if rank not in self.channel.ranks:
            raise ValueError(f"{name}: there is no rank {rank} in the group, which has {self.channel.ranks}")
        return self.channel.ranks.index(rank)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self is not GroupMember.WORLD:
            raise RuntimeError("only the default process group can be pickled or copied")
        return member_of, (None, "unpickling a process group")


class GroupMember:
    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


Group = ProcessGroup | int | None

_groups: list[ProcessGroup] = []
# Destroyed while an exception was on its way. They are left at exit, or before the next default group.
_abandoned: list[Channel] = []


def member_of(group: Group, name: str) -> ProcessGroup:
    """Return the group that an argument means, which this rank must belong to."""
    if GroupMember.WORLD is None:
        raise ValueError(
            f"{name}: the default process group is not initialized; call init_process_group first"
        )
    if group == GroupMember.NON_GROUP_MEMBER:
        raise ValueError(f"{name}: rank {GroupMember.WORLD.rank()} is not in the given group")
    if group is not None and group not in _groups:
        raise ValueError(f"{name}: {group!r} is not a process group, or it has been destroyed")
    if os.getpid() != launch.join().process:
        raise DistError(f"{name}: a forked process cannot use the process groups of its parent")
    return group if isinstance(group, ProcessGroup) else GroupMember.WORLD


def _seconds(timeout: datetime.timedelta | None) -> float:
    if timeout is not None and not isinstance(timeout, datetime.timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    return job.TIMEOUT_SECONDS if timeout is None else timeout.total_seconds()


def _backend(name: str) -> str:
    if not re.fullmatch(r"((cpu|cuda):)?(gloo|nccl|mpi)(,(cpu|cuda):(gloo|nccl|mpi))*", name.lower()):
        raise ValueError(f"unknown backend {name!r}: name gloo, nccl or mpi")
    return name.lower()


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Make the default group of all ranks. They meet through `mpiexec`, so nothing uses `init_method`."""
    if GroupMember.WORLD is not None:
        raise ValueError("init_process_group: the default process group has been initialized already")
    if store is not None or pg_options is not None:
        raise NotImplementedError("init_process_group: store and pg_options are not supported")
    backend, seconds, joined = _backend(backend or Backend.MPI), _seconds(timeout), launch.join()
    wanted = int(os.environ.get("WORLD_SIZE", joined.size)) if world_size == -1 else world_size
    if wanted != joined.size:
        raise DistError(
            f"init_process_group: the script expects {wanted} ranks, but MPI has {joined.size}; "
            f"start it with: {launch.command_for(wanted)}"
        )
    if rank not in (-1, joined.rank):
        raise ValueError(f"init_process_group: MPI made this process rank {joined.rank}, not {rank}")
    while _abandoned:
        _abandoned.pop().leave()
    channel = joined.everyone.subgroup("init_process_group", range(joined.size), seconds)
    assert channel is not None
    GroupMember.WORLD = ProcessGroup(channel, backend)


def new_group(
    ranks: Iterable[int] | None = None, timeout: datetime.timedelta | None = None, backend: str | None = None
) -> ProcessGroup | int:
    """Return a group of some ranks. Every rank must call this, members or not."""
    world = member_of(None, "new_group")
    members = world.channel.ranks if ranks is None else sorted(map(operator.index, ranks))
    if len({world.position_of(rank, "new_group") for rank in members}) != len(members):
        raise ValueError(f"new_group: {members} names a rank twice")
    backend = _backend(backend or world.backend)
    channel = world.channel.subgroup("new_group", members, _seconds(timeout))
    return GroupMember.NON_GROUP_MEMBER if channel is None else ProcessGroup(channel, backend)


def destroy_process_group(group: Group = None) -> None:
    """Leave one group, or all of them. Ranks that then call a collective in it get an error."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    own = member_of(group, "destroy_process_group")
    # Ranks that heard of it now would fail, and end the job before this one had printed its traceback.
    failing = own is GroupMember.WORLD and sys.exception() is not None
    for leaving in list(_groups) if own is GroupMember.WORLD else [own]:
        if failing:
            _abandoned.append(leaving.channel)
        else:
            leaving.channel.leave()
        _groups.remove(leaving)
    if own is GroupMember.WORLD:
        GroupMember.WORLD = None


def is_initialized() -> bool:
    """Say whether there is a default group."""
    return GroupMember.WORLD is not None


def _known(group: Group, name: str) -> ProcessGroup:
    """As `member_of`, for questions that a data loader's forked worker may ask too."""
    return GroupMember.WORLD if group is None and GroupMember.WORLD else member_of(group, name)


def get_rank(group: Group = None) -> int:
    """Return this process's position in a group."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else _known(group, "get_rank").rank()


def get_world_size(group: Group = None) -> int:
    """Count a group's ranks."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else _known(group, "get_world_size").size()


def get_backend(group: Group = None) -> str:
    """Return the backend's name that a group was made with."""
    return _known(group, "get_backend").backend
