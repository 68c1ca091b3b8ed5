"""Every workload, by group. To add one, add an entry to its group's list."""

from benchmarks.workload import Group, Workload
from benchmarks.workloads import fused, matmul, probes, small_steps

GROUPS = (
    Group("fused", 1.5, fused.workloads),
    Group("matmul", 1.2, matmul.workloads),
    Group("small steps", 1.5, small_steps.workloads),
)


def find(name: str, device: str) -> Workload:
    """Workloads hold closures, which do not pickle, so processes refer to them by name."""
    sources = [probes.workloads, *(group.workloads for group in GROUPS)]
    (found,) = (workload for source in sources for workload in source(device) if workload.name == name)
    return found
