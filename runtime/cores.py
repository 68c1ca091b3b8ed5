"""The processor time that Linux gives this process: its physical cores, and its container's quota."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

PROCESS = "/proc/self"
PROCESSORS = "/sys/devices/system/cpu"


class Allowance(NamedTuple):
    # Each physical core goes by the list of its hardware threads.
    cores: frozenset[str]
    # The whole CPUs of time that each limited control group grants, to all of its processes together.
    quotas: dict[tuple[int, int], int]

    def share(self, everyone: Sequence[Allowance] = ()) -> int:
        """Return how many threads to run, beside the processes of `everyone`, which includes this one."""
        everyone = everyone or [self]
        shares = [len(self.cores) // sum(not self.cores.isdisjoint(other.cores) for other in everyone)]
        for group, quota in self.quotas.items():
            shares.append(quota // sum(group in other.quotas for other in everyone))
        return max(min(shares), 1)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""


def _physical(processors: Iterable[int]) -> frozenset[str]:
    return frozenset(
        _read(f"{PROCESSORS}/cpu{n}/topology/thread_siblings_list") or str(n) for n in processors
    )


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) if "\\" in path else path


def _control_groups() -> Iterator[str]:
    """Yield the folders of the groups that may limit this process's time, with their visible ancestors."""
    paths = {}
    for line in _read(f"{PROCESS}/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        # A path through ".." lies outside the process's cgroup namespace, where nothing can be read.
        visible = path.startswith("/") and ".." not in path.split("/")
        if visible and (not controllers or "cpu" in controllers.split(",")):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _read(f"{PROCESS}/mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] in paths and (system[0] == "cgroup2" or "cpu" in system[-1].split(",")):
            # A container mounts only its own part of the hierarchy.
            names = os.path.relpath(paths[system[0]], _unescaped(mount[3])).split("/")
            if ".." not in names:
                yield from (os.path.join(_unescaped(mount[4]), *names[:n]) for n in range(len(names) + 1))


def _quotas() -> dict[tuple[int, int], int]:
    quotas = {}
    for folder in _control_groups():
        quota, _, period = _read(f"{folder}/cpu.max").partition(" ")
        if not quota:
            quota, period = _read(f"{folder}/cpu.cfs_quota_us"), _read(f"{folder}/cpu.cfs_period_us")
        # No limit is "max" in version 2, and -1 in version 1.
        if quota.isdecimal() and period.isdecimal() and int(period):
            status = os.stat(folder)
            # Rounded down, since one throttled thread holds up the whole pool.
            quotas[status.st_dev, status.st_ino] = int(quota) // int(period)
    return quotas


def allowance() -> Allowance:
    mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return Allowance(_physical(mask), _quotas())


def unbound_allowance() -> Allowance:
    """Return the allowance that the process would have if nothing had narrowed its affinity."""
    if not hasattr(os, "sched_setaffinity"):
        return allowance()
    mask = os.sched_getaffinity(0)
    try:
        # Linux keeps those that the process's cpuset permits.
        os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), *(n + 1 for n in mask))))
        return allowance()
    finally:
        os.sched_setaffinity(0, mask)
